spillway_library(batch spillway_openai)
target_link_libraries(spillway_batch PRIVATE PkgConfig::XXHASH)
