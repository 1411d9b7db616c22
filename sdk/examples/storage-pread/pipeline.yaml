plugin_paths: [build]
tiers:
  storage: {plugin: storage-pread}
