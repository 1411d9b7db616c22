#pragma once

#include "model/metadata.hpp"
#include "text/sampler.hpp"

namespace spillway {

// The built-in settings, with the model's general.sampling.* and its suppressed tokens over them.
SamplingSettings read_sampling_defaults(const Metadata& metadata, uint64_t vocabulary);

}  // namespace spillway
