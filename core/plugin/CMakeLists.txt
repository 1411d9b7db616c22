spillway_library(plugin spillway_base)

# Debian's archives are not position-independent, so libspillway.so takes the shared libraries.
find_library(BOOST_FILESYSTEM_SHARED libboost_filesystem.so REQUIRED)
find_library(YAML_CPP_SHARED libyaml-cpp.so REQUIRED)
set(in_library $<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>)
target_link_libraries(spillway_plugin PRIVATE
  $<IF:${in_library},${BOOST_FILESYSTEM_SHARED},Boost::filesystem>
  $<IF:${in_library},${YAML_CPP_SHARED},${YAML_CPP_ARCHIVE}> ${CMAKE_DL_LIBS})

set(defaults ${PROJECT_SOURCE_DIR}/configs/default.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${defaults})
file(READ ${defaults} DEFAULT_PIPELINE)
configure_file(default_pipeline.hpp.in default_pipeline.hpp @ONLY)
target_include_directories(spillway_plugin PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(plugin_loader.cpp PROPERTIES
  COMPILE_DEFINITIONS SPILLWAY_HAS_CUDA=$<BOOL:${SPILLWAY_HAS_CUDA}>)
