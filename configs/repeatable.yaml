# The same bits on every run, whatever the budgets and the storage. The split between GPU and CPU,
# the choice of the GPU's kernels and the size of a draft follow measured times, so all are off;
# decoding is about half as fast.
kernels:
  host: {plugin: none}
  device:
    count: 1             # cards of different models round differently
    options: {kernels-cuda.products: fixed}
policies:
  draft: {plugin: none}
