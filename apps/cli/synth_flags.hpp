#pragma once

#include "flags.hpp"
#include "model/synth.hpp"

namespace spillway::cli {

// --shape, --type, --layers and --skew.
void add_synth_flags(Flags& flags);
SynthRequest synth_request_from(const Flags& flags);

}  // namespace spillway::cli
