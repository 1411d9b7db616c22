pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)

spillway_library(hub spillway_model)
target_link_libraries(spillway_hub PRIVATE PkgConfig::CURL PkgConfig::CRYPTO)
