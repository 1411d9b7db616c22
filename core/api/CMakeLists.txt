# lib/libspillway.so. The header only grows, so the soname does not follow the project's version.
spillway_sources(sources)
add_library(spillway_api SHARED ${sources})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(spillway_api PROPERTIES
  OUTPUT_NAME spillway EXPORT_NAME engine SOVERSION 1 LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_definitions(spillway_api PRIVATE SPILLWAY_VERSION="${PROJECT_VERSION}")
target_include_directories(spillway_api PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(spillway_api PRIVATE spillway_engine spillway_hub)
target_link_options(spillway_api PRIVATE "LINKER:--version-script=${exports}")
