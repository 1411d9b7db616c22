spillway_test(storage LINK spillway_conformance spillway_nvme
  NEEDS storage-mmap storage-pinned storage-uring storage-vfio-sim storage-gds
        kernels-cpu kernels-cuda prefetch-policy draft-lookup spillway)
target_include_directories(test-storage PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
target_link_options(test-storage PRIVATE LINKER:--wrap=pread)
