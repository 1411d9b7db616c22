# Leaves the GPU alone. Without a GPU this is what happens anyway.
kernels:
  device:
    plugin: kernels-cpu
    options: {threads: 0}    # one for each core
