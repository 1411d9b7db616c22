spillway_plugin(draft-lookup)
