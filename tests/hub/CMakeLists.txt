spillway_test(hub LINK spillway_hub)
