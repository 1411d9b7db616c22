spillway_test(memory LINK spillway_weights)
add_dependencies(test-memory faulty-plugins kernels-cpu storage-mmap storage-uring)
