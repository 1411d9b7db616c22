# The same bits on every run, whatever the budgets and the storage. The split between GPU and CPU
# and the size of a draft follow measured times, so both are off; decoding is about half as fast.
# The GPU's kernels hand over at fixed counts of tokens (`products: fixed`, the default of
# kernels-cuda). Do not add `products: timed`, whose choice may change when it is measured again.
kernels:
  host: {plugin: none}
  device: {count: 1}     # cards of different models round differently
policies:
  draft: {plugin: none}
