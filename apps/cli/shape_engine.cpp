#include "shape_engine.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "imagined_machine.hpp"

namespace spillway::cli {

void add_shape_flags(Flags& flags) {
  flags.add("shape", "NAME",
            fmt::format("Plan with no file or download: {}, or another shape of `synth`",
                        fmt::join(large_synth_shapes(), ", ")));
  flags.add_switch("all", "A table of all those, with the upgrade that would help each most");
  flags.add("type", "MIX", "For shapes, another quant than a popular file's, such as Q8_0");
}

bool plans_for_shapes(const Flags& flags, const Pipeline& pipeline) {
  if (!flags.has("shape") && !flags.has("all")) {
    if (flags.has("type"))
      refuse("--type needs --shape or --all. A model's file has its own types.");
    return false;
  }
  if (flags.has("model") || (flags.has("shape") && flags.has("all"))) {
    refuse("give only one of -m, --shape and --all.");
  }
  if (!pipeline.skip.empty()) refuse("a skip policy looks at the weights, and a shape has none.");
  if (!pipeline.draft_model.empty()) {
    refuse("a shape has no vocabulary that a draft model could share. Name the model with -m.");
  }
  return true;
}

Engine shape_engine(const SynthRequest& shape, Pipeline pipeline, const RuntimeOptions& options) {
  pipeline.model = shape.shape;
  return Engine(pipeline, options, [&](const std::string& name) {
    return ModelLocation{name, synth_headers(shape)};
  });
}

std::string projection_note(const Flags& flags) {
  return fmt::format("A projection{}: no model was run. The drive is taken to read {:g} GB/s{}.",
                     flags.has("gpu") ? " from data sheets" : "", drive_bandwidth_from(flags) / 1e9,
                     flags.has("drive-speed") ? "" : "; --drive-speed gives yours");
}

}  // namespace spillway::cli
