#pragma once

#include "base/runtime_options.hpp"
#include "model/location.hpp"

namespace spillway {

// For a path, hf:owner/repo[:quant], ollama:NAME, or nothing for the default model. It downloads
// what the cache lacks, or only the headers where no pass will run.
ModelLocator hub_locator(const Progress& progress, bool headers_only = false);

}  // namespace spillway
