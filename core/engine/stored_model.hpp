#pragma once

#include <memory>
#include <string>

#include "engine/model_location.hpp"

namespace spillway {

// A model's description, and the storage that its weights come from.
struct StoredModel : LocatedFiles {
  StoredModel(Runtime& runtime, const std::string& name, const Slot& slot);

  // Opens the same files through another plugin. Nothing may be using the old one.
  void reopen(Runtime& runtime, const Slot& slot);

  std::unique_ptr<Storage> storage;
  Model model;

 private:
  StoredModel(Runtime& runtime, const std::string& name, std::unique_ptr<Storage> source);
};

}  // namespace spillway
