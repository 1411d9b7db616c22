#pragma once

#include <memory>
#include <string>

#include "engine/model_location.hpp"

namespace spillway {

// A model's description, and the storage that its weights come from.
struct StoredModel : LocatedFiles {
  StoredModel(Runtime& runtime, const std::string& name, const PluginChoice& choice);

  // Opens the same files through another plugin. Nothing may be using the old one.
  void reopen(Runtime& runtime, const PluginChoice& choice);

  std::unique_ptr<Storage> storage;
  Model model;

 private:
  StoredModel(Runtime& runtime, const std::string& name, std::unique_ptr<Storage> source);
};

}  // namespace spillway
