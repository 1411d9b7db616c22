spillway_test(text LINK spillway_engine NEEDS storage-mmap)
