spillway_test(state LINK spillway_stories NEEDS program)
target_sources(test-state PRIVATE ../oracle/rewritten_gguf.cpp)
