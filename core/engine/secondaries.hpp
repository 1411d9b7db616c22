// Which GPUs a model uses beside the main one.
#pragma once

#include "pass/runtime.hpp"
#include "plan/footprint.hpp"

namespace spillway {

// Starts them if the model may outgrow the main one, and leaves out those that would not make it
// faster. `draft` may be null.
void enlist_secondaries(Runtime& runtime, const Footprint& footprint, const Footprint* draft,
                        uint64_t context);

// The RAM through which activations reach them.
uint64_t relay_bytes(Runtime& runtime, const Footprint& footprint, const Limits& limits);

// The device that a draft model lives on.
size_t choose_draft_device(Runtime& runtime, const Footprint& draft, const Budgets& budgets);

}  // namespace spillway
