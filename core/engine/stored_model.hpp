#pragma once

#include "model/describe.hpp"
#include "model/location.hpp"
#include "pass/runtime.hpp"

namespace spillway {

// A model's headers, and the queue that reads its weights.
struct OpenedFiles {
  OpenedFiles(Runtime& runtime, const PluginChoice& storage, const std::string& name,
              const ModelLocator& locate);

  Model describe(ModelPart part);

  DriveQueue drive;
  std::string path;
  ModelFiles files;
  bool downloaded = true;  // or only the headers are here, and the queue has opened nothing
};

struct StoredModel : OpenedFiles {
  // With no `part`, it is the main model unless the files hold only a draft head.
  StoredModel(Runtime& runtime, const PluginChoice& storage, const std::string& name,
              const ModelLocator& locate, std::optional<ModelPart> part = ModelPart::main);

  uint64_t identity();  // of one that is downloaded

  Model model;
};

}  // namespace spillway
