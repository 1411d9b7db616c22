// Finds a model's draft head: in its own files, or in an `mtp-` file.
#pragma once

#include "engine/stored_model.hpp"

namespace spillway {

struct StoredHead {
  std::unique_ptr<StoredModel> own_files;  // null where they are its model's
  DriveQueue& drive;
  Model model;
};

// From `own_files`, or else from the main model's files, or else from a file beside those. Null if
// there is none. Refuses a head that does not suit the model.
std::unique_ptr<StoredHead> find_head(Runtime& runtime, StoredModel& main,
                                      std::unique_ptr<StoredModel> own_files);

}  // namespace spillway
