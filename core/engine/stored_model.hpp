#pragma once

#include "model/location.hpp"
#include "pass/runtime.hpp"

namespace spillway {

// A model's headers, and the queue that reads its weights.
struct OpenedFiles {
  OpenedFiles(Runtime& runtime, const PluginChoice& storage, const std::string& name,
              const ModelLocator& locate);

  // Finds the same files again, without asking the hub.
  ModelLocator locator() const {
    return [this](const std::string& /*name*/) {
      return ModelLocation{path, downloaded ? std::nullopt : std::optional(files)};
    };
  }

  DriveQueue drive;
  std::string path;
  ModelFiles files;
  bool downloaded = true;  // or only the headers are here, and the queue has opened nothing
};

struct StoredModel : OpenedFiles {
  using OpenedFiles::OpenedFiles;

  uint64_t identity();  // of one that is downloaded

  Model model = describe();

 private:
  Model describe();
};

}  // namespace spillway
