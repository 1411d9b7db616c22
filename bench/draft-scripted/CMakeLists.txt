# It lies in lib/bench-plugins, where the program does not look by itself.
add_library(draft-scripted MODULE draft_scripted.cpp)
target_link_libraries(draft-scripted PRIVATE spillway_sdk)
set_target_properties(draft-scripted PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/bench-plugins)
