#pragma once

#include "engine/stored_model.hpp"
#include "state/page_key.hpp"

namespace spillway {

// A hash of all that a model's cached state depends on besides the tokens. Only for a cache
// directory does it read anything: within one run, the model's `role` tells it from the other.
PrefixHash state_identity(Runtime& runtime, StoredModel& stored, const KvShape& kv,
                          std::string_view role);

}  // namespace spillway
