add_library(spillway_sdk INTERFACE)
add_library(spillway::sdk ALIAS spillway_sdk)
target_include_directories(spillway_sdk INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

# cmake --install BUILD --component sdk. It is headers alone, so one copy serves every machine.
include(CMakePackageConfigHelpers)
set(package share/cmake/spillway)
write_basic_package_version_file(spillway-config-version.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
set_target_properties(spillway_sdk PROPERTIES EXPORT_NAME sdk)
install(TARGETS spillway_sdk EXPORT spillway-targets COMPONENT sdk)
install(EXPORT spillway-targets NAMESPACE spillway:: DESTINATION ${package} COMPONENT sdk)
install(FILES cmake/spillway-config.cmake exports.map
              ${CMAKE_CURRENT_BINARY_DIR}/spillway-config-version.cmake
        DESTINATION ${package} COMPONENT sdk)
install(DIRECTORY include/spillway DESTINATION include COMPONENT sdk)
install(DIRECTORY examples DESTINATION share/spillway COMPONENT sdk)
