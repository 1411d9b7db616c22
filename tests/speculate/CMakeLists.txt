spillway_test(speculate LINK spillway_stories NEEDS program)
