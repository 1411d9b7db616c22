spillway_library(support spillway_host GTest::gtest GTest::gmock)
