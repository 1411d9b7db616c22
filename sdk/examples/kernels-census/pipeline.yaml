plugin_paths: [build]
kernels:
  device: {plugin: kernels-census, options: {inner: kernels-cpu}}
