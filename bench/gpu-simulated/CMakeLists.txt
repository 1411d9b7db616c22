# It lies in lib/bench-plugins, where the program does not look by itself.
add_library(gpu-simulated MODULE gpu_simulated.cpp)
target_link_libraries(gpu-simulated PRIVATE spillway_sdk)
set_target_properties(gpu-simulated PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/bench-plugins)
