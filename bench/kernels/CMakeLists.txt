spillway_sources(sources)
add_executable(bench-kernels ${sources})
target_link_libraries(bench-kernels PRIVATE spillway_plugin spillway_model)
