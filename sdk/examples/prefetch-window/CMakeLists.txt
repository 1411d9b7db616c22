cmake_minimum_required(VERSION 3.22)
project(prefetch-window LANGUAGES C)

find_package(spillway 0.1 REQUIRED)
spillway_add_plugin(prefetch-window prefetch_window.c)
