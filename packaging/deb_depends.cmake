# Run by CPack for each kind of package. CPack's own search for dependencies cannot leave a file out.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()

# dpkg-shlibdeps works only where there is a debian/control.
set(folder ${CPACK_SPILLWAY_SCRATCH})
file(WRITE ${folder}/debian/control "")
file(READ ${folder}/binaries binaries)
execute_process(COMMAND dpkg-shlibdeps -O ${binaries} WORKING_DIRECTORY ${folder}
                OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${found}")
