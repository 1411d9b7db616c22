spillway_test(devices SOURCES answers_test.cpp choice_test.cpp cuda_calls_test.cpp
              LINK spillway_stories ${CMAKE_DL_LIBS} NEEDS program)
include(../support/pytest.cmake)
spillway_pytest(devices)

function(test_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE spillway_sdk ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/test-plugins)
  add_dependencies(test-devices ${name})
endfunction()

test_plugin(lazy-gpu lazy_gpu.cpp)

if(SPILLWAY_HAS_CUDA)
  # kernels-cuda's own objects. The mock's functions come first, and so hide the runtime's.
  test_plugin(mock-cuda mock_cuda.cpp $<TARGET_OBJECTS:kernels-cuda>)
  target_link_libraries(mock-cuda PRIVATE CUDA::cudart_static)
  target_link_options(mock-cuda PRIVATE
    LINKER:--allow-multiple-definition,-Bsymbolic,--wrap=dlopen,--wrap=dlsym)
endif()
