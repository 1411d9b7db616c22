spillway_side_plugin(test-plugins relay relay.c)

spillway_test(kernels LINK spillway_conformance NEEDS kernels-cpu kernels-cuda relay)
set_source_files_properties(faults_test.cpp PROPERTIES
  COMPILE_DEFINITIONS RELAY_PLUGIN="$<TARGET_FILE:relay>")

# The plugin exports nothing of its threads.
set(cpu_plugin ${PROJECT_SOURCE_DIR}/plugins/kernels-cpu)
target_sources(test-kernels PRIVATE ${cpu_plugin}/cores.cpp ${cpu_plugin}/pool.cpp)
# How kernels-cuda chooses its products needs no CUDA.
set(cuda_plugin ${PROJECT_SOURCE_DIR}/plugins/kernels-cuda)
target_sources(test-kernels PRIVATE ${cuda_plugin}/products.cpp ${cuda_plugin}/products_cache.cpp)
target_include_directories(test-kernels PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(test-kernels PRIVATE PkgConfig::HWLOC)
