cmake_minimum_required(VERSION 3.22)
project(experts-lru2 LANGUAGES CXX)

find_package(spillway 0.1 REQUIRED)
spillway_add_plugin(experts-lru2 experts_lru2.cpp)
