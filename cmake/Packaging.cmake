# `cmake --install` and `cpack`. Nothing installed names its prefix, so the tree can be moved; the
# folders are fixed, since the program and the library find lib/spillway from their own place.
include(CMakePackageConfigHelpers)
set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(generated ${PROJECT_BINARY_DIR}/packaging)

# The plugins under plugins/, and so none that only tests use.
set(plugins "")
file(GLOB lists ${PROJECT_SOURCE_DIR}/plugins/*/CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL MODULE_LIBRARY)
      list(APPEND plugins ${target})
    endif()
  endforeach()
endforeach()
if(TARGET storage-gds)
  set_target_properties(storage-gds PROPERTIES INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()

file(GLOB writers CONFIGURE_DEPENDS ${packaging}/*.py)
add_custom_command(OUTPUT ${generated}/share/man/man1/spillway.1
  COMMAND python3 -B ${packaging}/describe_program.py $<TARGET_FILE:spillway> ${generated}/share
  DEPENDS spillway ${writers} COMMENT "Writing the man page and the completions" VERBATIM)
# All that is installed.
add_custom_target(installable ALL DEPENDS ${generated}/share/man/man1/spillway.1)
add_dependencies(installable program spillway_api)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
install(TARGETS spillway DESTINATION bin)
install(TARGETS ${plugins} DESTINATION lib/spillway)
install(DIRECTORY ${generated}/share/ DESTINATION share)
install(DIRECTORY configs DESTINATION share/spillway)
install(DIRECTORY docs DESTINATION share/doc/spillway)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/spillway OPTIONAL)
# Of the libraries in the chat page. DOMPurify's notice refers to the Apache licence.
set(licenses share/doc/spillway/licenses)
install(FILES /usr/share/doc/libjs-marked/copyright DESTINATION ${licenses} RENAME marked OPTIONAL)
install(FILES /usr/share/doc/node-dompurify/copyright DESTINATION ${licenses} RENAME DOMPurify
        OPTIONAL)
install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION ${licenses} OPTIONAL)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME api)
install(TARGETS spillway_api EXPORT spillway-engine DESTINATION lib)
install(EXPORT spillway-engine NAMESPACE spillway:: FILE spillway-engine-config.cmake
        DESTINATION lib/cmake/spillway-engine)
write_basic_package_version_file(${generated}/spillway-engine-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/spillway-engine-config-version.cmake
        DESTINATION lib/cmake/spillway-engine)
configure_file(${packaging}/spillway.pc.in ${generated}/spillway.pc @ONLY)
install(FILES ${generated}/spillway.pc DESTINATION lib/pkgconfig)
install(FILES core/api/include/spillway/spillway.h sdk/include/spillway/plugin.h
        DESTINATION include/spillway)
install(DIRECTORY core/api/example/ DESTINATION share/spillway/examples/embed)

# The binaries whose libraries the .deb depends on. storage-gds alone links one of CUDA's, and says
# so when it is asked for without it.
set(binaries spillway spillway_api ${plugins})
list(REMOVE_ITEM binaries storage-gds)
list(TRANSFORM binaries REPLACE ".+" "$<TARGET_FILE:\\0>")
file(GENERATE OUTPUT ${generated}/binaries CONTENT "${binaries}")

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME spillway-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The spillway maintainers")
set(CPACK_PROJECT_CONFIG_FILE ${packaging}/deb_depends.cmake)
set(CPACK_SPILLWAY_SCRATCH ${generated})
set(CPACK_PRE_BUILD_SCRIPTS ${packaging}/deb_layout.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${packaging}/triggers)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Weights that do not fit in VRAM spill to RAM, and from there to NVMe.
This package has the program, its plugins, the C library and the plugin SDK.
NVIDIA's driver and cuBLAS are used when they are present.")
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
