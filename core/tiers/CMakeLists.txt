spillway_library(tiers spillway_host)
