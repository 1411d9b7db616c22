spillway_library(nvme spillway_host spillway_model PkgConfig::XXHASH)
