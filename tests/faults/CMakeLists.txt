include(../support/pytest.cmake)
spillway_pytest(faults)
set_tests_properties(faults.test_vram PROPERTIES RUN_SERIAL ON)

# lib/test-plugins/faulty-<name>.so
add_custom_target(faulty-plugins)
foreach(inner kernels-cpu storage-mmap storage-pinned storage-uring)
  spillway_side_plugin(test-plugins faulty-${inner} faulty_plugin.cpp)
  target_compile_definitions(faulty-${inner} PRIVATE INNER="${inner}")
  add_dependencies(faulty-plugins faulty-${inner})
endforeach()
