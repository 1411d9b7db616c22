# A sanitizer's build is neither packaged nor what a clone builds.
if(NOT SPILLWAY_SANITIZE)
  include(../support/pytest.cmake)
  spillway_pytest(package)
endif()
