// Hardware that `plan` is told about instead of measuring it.
#pragma once

#include "base/runtime_options.hpp"
#include "flags.hpp"
#include "plugin/pipeline.hpp"

namespace spillway::cli {

void add_machine_flags(Flags& flags);
// Empty when none of those flags is given. --vram and --ram then state the machine's memory.
std::optional<ImaginedMachine> imagined_machine_from(const Flags& flags, const Pipeline& pipeline);

}  // namespace spillway::cli
