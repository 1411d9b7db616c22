# The same bits on every run, whatever the budgets and the storage. The split between GPU and CPU
# and the size of a draft follow measured times, so both are off; decoding is about half as fast.
kernels:
  host: {plugin: none}
policies:
  draft: {plugin: none}
