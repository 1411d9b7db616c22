pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)

spillway_library(state spillway_plan spillway_text)
target_link_libraries(spillway_state PRIVATE PkgConfig::CRYPTO PkgConfig::XXHASH)
