cmake_minimum_required(VERSION 3.22)
project(embed C)

find_package(spillway-engine REQUIRED)
add_executable(embed embed.c)
target_link_libraries(embed PRIVATE spillway::engine)
