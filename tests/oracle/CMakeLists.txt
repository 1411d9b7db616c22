spillway_test(oracle LINK spillway_engine spillway_speculate spillway_hub
              NEEDS kernels-cpu kernels-cuda storage-mmap storage-pinned storage-uring
                    prefetch-policy draft-lookup)
add_dependencies(test-oracle lazy-gpu)
include(../support/pytest.cmake)
spillway_pytest(oracle)
