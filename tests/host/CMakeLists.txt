spillway_test(host NEEDS storage-mmap)
