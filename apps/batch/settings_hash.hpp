// Both are part of the stored format. A new setting adds to the first only when it is used.
#pragma once

#include "model/model.hpp"
#include "openai/query.hpp"
#include "plugin/pipeline.hpp"

namespace spillway {

// All that decides an answer besides its line and the model. Budgets, storage and drafts do not,
// and a run may resume with others.
uint64_t hash_settings(const QueryDefaults& defaults);

// Format 1 has one hash for both, which knows a model only by its name, its size and its last norm.
uint64_t hash_format1_settings(const QueryDefaults& defaults, const Model& model,
                               const PluginChoice& skip);

}  // namespace spillway
