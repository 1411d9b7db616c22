# ./run builds these with Clang. Other builds only know them, so that they are linted.
function(spillway_fuzzer name)
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${name}_fuzzer.cpp)
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  # The lint joins files that share their flags, and each of these has the same entry point.
  target_compile_options(fuzz-${name} PRIVATE -O1 -DFUZZ_${name})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

spillway_fuzzer(gguf spillway_model)
spillway_fuzzer(safetensors spillway_model)
target_compile_definitions(fuzz-safetensors PRIVATE
  FIXTURES="${PROJECT_SOURCE_DIR}/tests/oracle/fixtures")
spillway_fuzzer(tokenizer spillway_text)
spillway_fuzzer(template spillway_text)
spillway_fuzzer(map spillway_base PkgConfig::XXHASH)
spillway_fuzzer(profile spillway_base nlohmann_json::nlohmann_json)
target_sources(fuzz-profile PRIVATE ${PROJECT_SOURCE_DIR}/plugins/skip-policy/profile.cpp)
target_include_directories(fuzz-profile PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
spillway_fuzzer(grammar spillway_grammar)
spillway_fuzzer(page spillway_state)
spillway_fuzzer(routing spillway_engine)
spillway_fuzzer(api spillway_server)
spillway_fuzzer(ollama spillway_hub)
