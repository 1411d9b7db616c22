spillway_side_plugin(test-plugins lazy-gpu lazy_gpu.cpp)
add_dependencies(lazy-gpu kernels-cpu)
