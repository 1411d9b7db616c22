plugin_paths: [build]
policies:
  skip: {plugin: skip-late-attention, options: {blocks: 2}}
