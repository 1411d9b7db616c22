spillway_library(nvme spillway_plugin spillway_model PkgConfig::XXHASH)
