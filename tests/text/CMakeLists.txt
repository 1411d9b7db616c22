spillway_test(text LINK spillway_engine spillway_memory NEEDS storage-mmap)
