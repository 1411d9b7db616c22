# The NVMe driver, the scheduler and the CUDA kernels, against a software controller that serves
# the model's own file. It needs no drive and no root, and must give storage-mmap's logits_hash.
kernels:
  device: {plugin: kernels-cuda}
  host: {plugin: none}
tiers:
  device: {weights: 0}   # so that every weight comes from the controller in every pass
  host: {weights: 0}
  storage:
    plugin: storage-vfio-sim
    options: {issuer: gpu}   # or cpu
policies:
  draft: {plugin: none}   # with no CPU kernels and no draft, a GPU's bits repeat
