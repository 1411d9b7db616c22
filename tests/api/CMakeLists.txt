# The example is run from the packages. This holds it to our warnings and to the linter.
add_library(api-example OBJECT ${PROJECT_SOURCE_DIR}/core/api/example/embed.c)
target_link_libraries(api-example PRIVATE spillway_api spillway_sdk)

# Python cannot load a library that was built with a sanitizer.
if(NOT SPILLWAY_SANITIZE)
  include(../support/pytest.cmake)
  spillway_pytest(api)
endif()
