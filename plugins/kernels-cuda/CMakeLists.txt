if(SPILLWAY_HAS_CUDA)
  # Neither the driver nor cuBLAS is linked, so that the plugin loads and can say which is missing.
  spillway_plugin(kernels-cuda LINK CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_compile_options(kernels-cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
  set_target_properties(kernels-cuda PROPERTIES
    BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR} INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
else()
  # An earlier build's, for GPUs that this machine no longer has.
  file(REMOVE ${PROJECT_BINARY_DIR}/lib/spillway/kernels-cuda.so)
endif()
