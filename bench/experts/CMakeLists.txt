spillway_sources(sources)
add_executable(bench-experts ${sources})
target_link_libraries(bench-experts PRIVATE spillway_host spillway_model)
