#pragma once

#include <memory>
#include <string>

#include "engine/runtime.hpp"
#include "host/storage.hpp"
#include "model/gguf.hpp"

namespace spillway {

// A model's description, and the storage that its weights come from.
struct StoredModel {
  StoredModel(Runtime& runtime, const std::string& name, const Slot& slot);

  // Opens the same files through another plugin. Nothing may be using the old one.
  void reopen(Runtime& runtime, const Slot& slot);

  std::string path;
  std::unique_ptr<Storage> storage;
  ModelFiles files;
  Model model;
};

}  // namespace spillway
