spillway_test(model LINK spillway_model)
