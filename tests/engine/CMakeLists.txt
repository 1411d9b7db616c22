spillway_test(engine LINK spillway_stories NEEDS program)
add_dependencies(test-engine faulty-plugins)
