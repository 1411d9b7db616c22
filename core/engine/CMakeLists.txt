spillway_library(engine spillway_plugin spillway_model spillway_text spillway_constraint)
# So that apps see only the engine's front.
target_link_libraries(spillway_engine PRIVATE spillway_speculate PkgConfig::XXHASH ${CMAKE_DL_LIBS})
set_source_files_properties(state_identity.cpp PROPERTIES
  COMPILE_DEFINITIONS SPILLWAY_VERSION="${PROJECT_VERSION}")
