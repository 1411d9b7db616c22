# find_package(spillway) gives the target spillway::sdk, and spillway_add_plugin.
include("${CMAKE_CURRENT_LIST_DIR}/spillway-targets.cmake")

# spillway_add_plugin(NAME SOURCE...) builds NAME.so, which exports only its entry point.
function(spillway_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES
    PREFIX "" C_STANDARD 11 CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
  target_link_libraries(${name} PRIVATE spillway::sdk)
  target_link_options(${name} PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map" "LINKER:--no-undefined")
endfunction()
