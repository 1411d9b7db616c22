# One folder is one target, made of the sources in it.

function(spillway_add_folders parent)
  file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${parent}/*/CMakeLists.txt)
  foreach(list ${lists})
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

function(spillway_sources result)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(SPILLWAY_HAS_CUDA)
    file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu)
  endif()
  set(${result} ${sources} ${cuda_sources} PARENT_SCOPE)
endfunction()

# The library spillway_<name>, with headers included as "<name>/file.hpp". They are reached through
# a folder that holds only this library, so a target that does not link it cannot include them.
function(spillway_library name)
  spillway_sources(sources)
  add_library(spillway_${name} STATIC ${sources})
  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)
  target_include_directories(spillway_${name} PUBLIC ${include_root})
  target_link_libraries(spillway_${name} PUBLIC spillway_sdk ${ARGN})
endfunction()

# lib/spillway/<name>.so, which sees only the SDK and exports only its entry point.
function(spillway_plugin name)
  cmake_parse_arguments(PLUGIN "" "" "SOURCES;LINK" ${ARGN})
  if(NOT PLUGIN_SOURCES)
    spillway_sources(PLUGIN_SOURCES)
  endif()
  add_library(${name} MODULE ${PLUGIN_SOURCES})
  add_dependencies(program ${name})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/spillway
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(${name} PRIVATE spillway_sdk Threads::Threads ${PLUGIN_LINK})
  target_link_options(${name} PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/sdk/exports.map" "LINKER:--as-needed")
endfunction()

# lib/<folder>/<name>.so, for tests or benchmarks. The program does not look there by itself.
function(spillway_side_plugin folder name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE spillway_sdk ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${folder})
endfunction()

# The GoogleTest program bin/test-<name>. NEEDS lists the plugins and programs that it starts.
function(spillway_test name)
  cmake_parse_arguments(TEST "" "LABEL" "SOURCES;LINK;NEEDS" ${ARGN})
  if(NOT TEST_SOURCES)
    spillway_sources(TEST_SOURCES)
  endif()
  add_executable(test-${name} ${TEST_SOURCES})
  target_link_libraries(test-${name} PRIVATE spillway_support GTest::gtest_main ${TEST_LINK})
  foreach(needed ${TEST_NEEDS})
    if(TARGET ${needed})
      add_dependencies(test-${name} ${needed})
    endif()
  endforeach()
  if(NOT TEST_LABEL)
    set(TEST_LABEL ${name})
  endif()
  gtest_discover_tests(test-${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${TEST_LABEL} TIMEOUT 600)
endfunction()
