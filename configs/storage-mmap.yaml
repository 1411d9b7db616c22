# Every read goes through the page cache, so a model that fits in RAM starts at once the second
# time. For weights that are read in every pass, storage-uring is faster.
tiers:
  storage:
    plugin: storage-mmap
