# One driver in two plugins. CUDA's runtime is linked statically, so both load without a GPU.
file(GLOB driver_sources CONFIGURE_DEPENDS driver/*.cpp)
add_library(nvme_driver STATIC ${driver_sources})
target_include_directories(nvme_driver PUBLIC .)
target_link_libraries(nvme_driver PUBLIC spillway_sdk fmt::fmt PkgConfig::XXHASH)
if(SPILLWAY_HAS_CUDA)
  target_sources(nvme_driver PRIVATE driver/gpu_issuer.cu)
  target_compile_definitions(nvme_driver PUBLIC SPILLWAY_HAS_CUDA)
  target_link_libraries(nvme_driver PRIVATE CUDA::cudart_static)
endif()

file(GLOB hardware_sources CONFIGURE_DEPENDS hardware/*.cpp)
spillway_plugin(storage-vfio SOURCES ${hardware_sources} LINK nvme_driver ${URING_ARCHIVE})

file(GLOB simulated_sources CONFIGURE_DEPENDS simulated/*.cpp)
spillway_plugin(storage-vfio-sim SOURCES ${simulated_sources} LINK nvme_driver)
