cmake_minimum_required(VERSION 3.22)
project(storage-pread LANGUAGES C)

find_package(spillway 0.1 REQUIRED)
spillway_add_plugin(storage-pread storage_pread.c)
