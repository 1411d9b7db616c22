spillway_test(hub LINK spillway_hub
  NEEDS spillway kernels-cpu storage-mmap storage-pinned storage-uring prefetch-policy skip-policy
        draft-lookup)
