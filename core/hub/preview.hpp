#pragma once

#include "hub/repository.hpp"

namespace spillway {

// Reads only the model's headers from the hub, and refuses what loading it would refuse.
void preview_model(Repository& repository, const Selection& selection);

}  // namespace spillway
