spillway_test(tiers LINK spillway_tiers)
