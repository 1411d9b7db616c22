spillway_test(plugin NEEDS storage-mmap)
