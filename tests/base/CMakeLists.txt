spillway_test(base)
