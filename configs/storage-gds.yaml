# GPUDirect Storage: cuFile reads from the drive into VRAM. It says at the start whether it has the
# direct path; in compatibility mode, storage-uring is the better choice.
kernels:
  device: {plugin: kernels-cuda}
tiers:
  storage:
    plugin: storage-gds
