// `plan --all`: the well-known large models side by side.
#pragma once

#include "base/runtime_options.hpp"
#include "flags.hpp"
#include "plugin/pipeline.hpp"

namespace spillway::cli {

// Returns the exit status.
int print_plan_table(const Flags& flags, const Pipeline& pipeline, const RuntimeOptions& options);

}  // namespace spillway::cli
