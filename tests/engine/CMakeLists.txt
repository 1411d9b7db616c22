spillway_test(engine LINK spillway_engine NEEDS program)
add_dependencies(test-engine faulty-plugins)
