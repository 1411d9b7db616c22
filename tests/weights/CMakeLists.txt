spillway_test(weights LINK spillway_stories NEEDS program)
add_dependencies(test-weights faulty-plugins)
