include(../support/pytest.cmake)
spillway_pytest(sdk)

function(spillway_test_plugin name source)
  spillway_side_plugin(test-plugins ${name} plugins/${source})
  target_compile_definitions(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES SKIP_BUILD_RPATH ON)
endfunction()

spillway_test_plugin(unruly unruly.c)
spillway_test_plugin(hollow unruly.c HOLLOW)
spillway_test_plugin(newer unruly.c REVISION=2)
spillway_test_plugin(no-plugin plain_library.c)

add_library(out-of-reach SHARED plugins/plain_library.c)
spillway_test_plugin(dependent unruly.c)
target_link_libraries(dependent PRIVATE -Wl,--no-as-needed out-of-reach)

# lib/test-plugins/revision1/: what a user built for the first release, with every interface.
# A source that comes to need newer headers leaves its last fitting version in revision1/.
set(sdk_examples ${PROJECT_SOURCE_DIR}/sdk/examples)
foreach(source plugins/unruly.c ${sdk_examples}/storage-pread/storage_pread.c
               ${sdk_examples}/kernels-census/kernels_census.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_library(revision1-${name} MODULE ${source})
  target_include_directories(revision1-${name} PRIVATE revision1)
  target_compile_definitions(revision1-${name} PRIVATE FIRST_RELEASE)
  set_target_properties(revision1-${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/test-plugins/revision1)
endforeach()

# The tests build the examples outside the tree. This holds them to our warnings and to the linter.
file(GLOB examples CONFIGURE_DEPENDS ${sdk_examples}/*/*.c*)
add_library(sdk-examples OBJECT ${examples})
target_link_libraries(sdk-examples PRIVATE spillway_sdk)
