cmake_minimum_required(VERSION 3.22)
project(skip-late-attention LANGUAGES CXX)

find_package(spillway 0.1 REQUIRED)
spillway_add_plugin(skip-late-attention skip_late_attention.cpp)
