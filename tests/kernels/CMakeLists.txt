add_library(relay MODULE relay.c)
target_link_libraries(relay PRIVATE spillway_sdk)
set_target_properties(relay PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/test-plugins)

spillway_test(kernels LINK spillway_conformance NEEDS kernels-cpu kernels-cuda relay)
set_source_files_properties(faults_test.cpp PROPERTIES
  COMPILE_DEFINITIONS RELAY_PLUGIN="$<TARGET_FILE:relay>")
