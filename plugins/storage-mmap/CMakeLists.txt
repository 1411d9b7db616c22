spillway_plugin(storage-mmap)
