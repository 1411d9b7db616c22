add_library(spillway_sdk INTERFACE)
add_library(spillway::sdk ALIAS spillway_sdk)
target_include_directories(spillway_sdk INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
