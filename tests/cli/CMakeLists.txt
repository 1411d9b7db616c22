include(../support/pytest.cmake)
spillway_pytest(cli)

add_library(unpinnable MODULE unpinnable.cpp)
set_target_properties(unpinnable PROPERTIES PREFIX "")
target_link_libraries(unpinnable PRIVATE spillway_sdk ${CMAKE_DL_LIBS})
target_compile_definitions(unpinnable PRIVATE KERNELS_CPU="$<TARGET_FILE:kernels-cpu>")
