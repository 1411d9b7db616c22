plugin_paths: [build]
policies:
  prefetch: {plugin: experts-lru2, options: {confidence: 0.3}}
