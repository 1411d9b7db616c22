spillway_plugin(prefetch-policy)
