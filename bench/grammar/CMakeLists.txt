add_executable(bench-grammar main.cpp)
target_link_libraries(bench-grammar PRIVATE spillway_grammar spillway_engine spillway_memory)
add_dependencies(bench-grammar storage-mmap)
