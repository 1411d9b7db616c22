# One test for each test_*.py of the current folder. They drive the built program.
function(spillway_pytest label)
  file(GLOB files CONFIGURE_DEPENDS test_*.py)
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    add_test(NAME ${label}.${name} COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest ${file})
    set_tests_properties(${label}.${name} PROPERTIES
      LABELS ${label} TIMEOUT 600
      ENVIRONMENT "SPILLWAY_PROGRAM=$<TARGET_FILE:spillway>;SPILLWAY_SANITIZE=${SPILLWAY_SANITIZE}")
  endforeach()
endfunction()
