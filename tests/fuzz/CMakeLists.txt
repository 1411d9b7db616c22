# ./run builds these with Clang. Other builds only know them, so that they are linted.
foreach(name gguf safetensors)
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${name}_fuzzer.cpp)
  target_link_libraries(fuzz-${name} PRIVATE spillway_model)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_compile_definitions(fuzz-safetensors PRIVATE
  FIXTURES="${PROJECT_SOURCE_DIR}/tests/oracle/fixtures")
