pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
spillway_library(chat spillway_openai)
target_link_libraries(spillway_chat PRIVATE PkgConfig::EDIT)
