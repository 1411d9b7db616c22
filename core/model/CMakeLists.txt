spillway_library(model spillway_base)
target_link_libraries(spillway_model PRIVATE nlohmann_json::nlohmann_json PkgConfig::XXHASH)
