cmake_minimum_required(VERSION 3.22)
project(kernels-census LANGUAGES CXX)

find_package(spillway 0.1 REQUIRED)
spillway_add_plugin(kernels-census kernels_census.cpp)
target_link_libraries(kernels-census PRIVATE ${CMAKE_DL_LIBS})
