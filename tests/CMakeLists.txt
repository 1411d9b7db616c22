find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the product's code, and their own compiles far faster unoptimised.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

spillway_add_folders(.)
