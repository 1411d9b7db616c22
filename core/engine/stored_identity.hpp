#pragma once

#include "engine/stored_model.hpp"

namespace spillway {

// `model_identity`, read through the model's storage plugin. The model must be downloaded.
uint64_t stored_identity(const StoredModel& stored);

}  // namespace spillway
