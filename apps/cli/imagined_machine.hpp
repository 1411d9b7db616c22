// Hardware that `plan` is told about instead of measuring it.
#pragma once

#include "base/runtime_options.hpp"
#include "flags.hpp"
#include "plugin/pipeline.hpp"

namespace spillway::cli {

void add_machine_flags(Flags& flags);
// Empty when the flags describe no more than a drive. Otherwise --vram and --ram state its memory,
// and the option `products` moves from the pipeline to its cards.
std::optional<ImaginedMachine> imagined_machine_from(const Flags& flags, Pipeline& pipeline);
// In bytes per second: the stated one, or else the usual one.
double drive_bandwidth_from(const Flags& flags);

}  // namespace spillway::cli
