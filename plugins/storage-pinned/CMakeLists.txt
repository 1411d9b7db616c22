spillway_plugin(storage-pinned)
