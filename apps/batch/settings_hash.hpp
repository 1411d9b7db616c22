#pragma once

#include "openai/query.hpp"

namespace spillway {

// All that decides an answer besides its line. Budgets, storage and drafts do not, and a run may
// resume with others. Part of the stored format: a new setting adds to it only when it is used.
uint64_t hash_settings(Engine& engine, const QueryDefaults& defaults);

}  // namespace spillway
