// An engine for a model of which there is no file, only a shape. It can plan, and not run.
#pragma once

#include "engine/engine.hpp"
#include "flags.hpp"
#include "model/synth.hpp"

namespace spillway::cli {

// --shape, --all and --type.
void add_shape_flags(Flags& flags);
// Whether they ask for that. Refuses what cannot go with them.
bool plans_for_shapes(const Flags& flags, const Pipeline& pipeline);

Engine shape_engine(const SynthRequest& shape, Pipeline pipeline, const RuntimeOptions& options);

// Says what such a plan rests on.
std::string projection_note(const Flags& flags);

}  // namespace spillway::cli
