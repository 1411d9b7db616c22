if(NOT SPILLWAY_HAS_CUDA)
  file(REMOVE ${PROJECT_BINARY_DIR}/lib/spillway/storage-gds.so)
  return()
endif()

# Where the toolkit lacks cuFile, ./check's Python environment has NVIDIA's nvidia-cufile package.
file(GLOB packaged ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/cu${CUDAToolkit_VERSION_MAJOR})
find_path(CUFILE_HEADERS cufile.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${packaged}/include)
find_library(CUFILE_LIBRARY NAMES cufile libcufile.so.0
             HINTS ${CUDAToolkit_LIBRARY_DIR} ${packaged}/lib)
if(NOT CUFILE_HEADERS OR NOT CUFILE_LIBRARY)
  message(STATUS "cuFile was not found: building without storage-gds")
  return()
endif()

spillway_plugin(storage-gds LINK ${CUFILE_LIBRARY} CUDA::cudart_static)
target_include_directories(storage-gds SYSTEM PRIVATE ${CUFILE_HEADERS})
# cuFile's threads run until the process ends.
target_link_options(storage-gds PRIVATE LINKER:-z,nodelete)
