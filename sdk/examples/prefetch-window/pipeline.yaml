plugin_paths: [build]
policies:
  prefetch: {plugin: prefetch-window, options: {tiles: 4}}
