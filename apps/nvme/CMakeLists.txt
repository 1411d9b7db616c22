spillway_library(nvme spillway_memory spillway_model PkgConfig::XXHASH)
