# storage-vfio and `spillway nvme` on a real kernel, with QEMU's IOMMU and NVMe controller.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR SPILLWAY_SANITIZE STREQUAL thread)
  return()
endif()

add_executable(vfio-conformance conformance.cpp)
target_link_libraries(vfio-conformance PRIVATE spillway_conformance spillway_nvme)

add_test(NAME vfio.build_guest
         COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/build_guest.py ${PROJECT_BINARY_DIR}/vfio-guest)
set_tests_properties(vfio.build_guest PROPERTIES
  LABELS vfio FIXTURES_SETUP vfio_guest SKIP_RETURN_CODE 77)

foreach(scenario extent_map raw_lba guards no_iommu)
  add_test(NAME vfio.${scenario}
           COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/boot.py ${PROJECT_BINARY_DIR} ${scenario})
  set_tests_properties(vfio.${scenario} PROPERTIES
    LABELS vfio FIXTURES_REQUIRED vfio_guest SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
