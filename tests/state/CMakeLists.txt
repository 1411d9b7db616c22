spillway_test(state LINK spillway_stories NEEDS program)
