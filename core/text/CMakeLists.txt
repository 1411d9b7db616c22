spillway_library(text spillway_base nlohmann_json::nlohmann_json)
target_link_libraries(spillway_text PRIVATE PkgConfig::PCRE2 ${UTF8PROC_ARCHIVE})
