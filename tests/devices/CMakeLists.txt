spillway_test(devices SOURCES answers_test.cpp choice_test.cpp cuda_calls_test.cpp
              LINK spillway_stories ${CMAKE_DL_LIBS} NEEDS program)
include(../support/pytest.cmake)
spillway_pytest(devices)

if(SPILLWAY_HAS_CUDA)
  # kernels-cuda's own objects. The mock's functions come first, and so hide the runtime's.
  spillway_side_plugin(test-plugins mock-cuda mock_cuda.cpp $<TARGET_OBJECTS:kernels-cuda>)
  add_dependencies(test-devices mock-cuda)
  target_link_libraries(mock-cuda PRIVATE CUDA::cudart_static)
  target_link_options(mock-cuda PRIVATE
    LINKER:--allow-multiple-definition,-Bsymbolic,--wrap=dlopen,--wrap=dlsym)
endif()
