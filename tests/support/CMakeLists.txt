spillway_library(support spillway_plugin GTest::gtest GTest::gmock)
