spillway_sources(sources)
add_executable(bench-experts ${sources})
target_link_libraries(bench-experts PRIVATE spillway_plugin spillway_model)
