spillway_test(plan LINK spillway_pass)
