#pragma once

#include <string>

#include "engine/runtime.hpp"
#include "model/gguf.hpp"
#include "plugin/storage.hpp"

namespace spillway {

// The path at which storage opens the model that a user has named: a path, hf:owner/repo[:quant],
// or nothing for the default model. Downloads what the cache lacks.
std::string locate_model(const std::string& name, const Progress& progress);

struct LocatedFiles {
  std::string path;
  ModelFiles files;
  bool on_hub = false;  // only the headers are here, and the storage has opened nothing
};

// Locates that model, and reads its headers through `storage`.
LocatedFiles open_model_files(const std::string& name, const RuntimeOptions& options,
                              Storage& storage);

}  // namespace spillway
