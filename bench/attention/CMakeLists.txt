spillway_sources(sources)
add_executable(bench-attention ${sources})
target_link_libraries(bench-attention PRIVATE spillway_conformance)
