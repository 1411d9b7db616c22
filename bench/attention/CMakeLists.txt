add_executable(bench-attention main.cpp)
target_link_libraries(bench-attention PRIVATE spillway_conformance)
