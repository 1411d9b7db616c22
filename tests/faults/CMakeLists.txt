include(../support/pytest.cmake)
spillway_pytest(faults)
set_tests_properties(faults.test_vram PROPERTIES RUN_SERIAL ON)

# lib/test-plugins/faulty-<name>.so
add_custom_target(faulty-plugins)
foreach(inner kernels-cpu storage-mmap storage-pinned storage-uring)
  add_library(faulty-${inner} MODULE faulty_plugin.cpp)
  target_link_libraries(faulty-${inner} PRIVATE spillway_sdk ${CMAKE_DL_LIBS})
  target_compile_definitions(faulty-${inner} PRIVATE INNER="${inner}")
  set_target_properties(faulty-${inner} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/test-plugins)
  add_dependencies(faulty-plugins faulty-${inner})
endforeach()
