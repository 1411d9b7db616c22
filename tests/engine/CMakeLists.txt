spillway_test(engine LINK spillway_engine NEEDS program)
