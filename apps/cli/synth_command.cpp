#include <fmt/ranges.h>

#include "base/log.hpp"
#include "base/units.hpp"
#include "commands.hpp"
#include "synth_flags.hpp"
#include "terminal.hpp"

namespace spillway::cli {

void add_synth_flags(Flags& flags) {
  const SynthRequest usual;
  flags.add("shape", "NAME",
            fmt::format("{}; {} by default", fmt::join(synth_shapes(), ", "), usual.shape));
  flags.add(
      "type", "MIX",
      fmt::format("{}; by default that of a popular file, which `plan --all` shows, or else Q4_K_M",
                  fmt::join(synth_mixes(), ", ")));
  flags.add("layers", "N", "Another number of layers than the shape has");
  flags.add("skew", "S",
            "Make some experts more popular; 0 is even, the default, and 1 to 1.6 is like trained "
            "models");
}

SynthRequest synth_request_from(const Flags& flags) {
  SynthRequest request;
  request.shape = flags.text("shape", request.shape);
  request.mix = flags.text("type", request.mix);
  request.skew = flags.real("skew", request.skew);
  request.layers =
      static_cast<uint32_t>(std::min<uint64_t>(flags.integer("layers", 0), UINT32_MAX));
  request.progress = [bar = progress_bar()](uint64_t done, uint64_t total) {
    bar("writing", done, total);
  };
  return request;
}

int synth_command(const Arguments& arguments) {
  Flags flags("synth [--shape NAME] [--type MIX] -o FILE",
              "Writes a GGUF file with a real model's shapes and types, and random weights.");
  flags.add("output,o", "FILE", "Where to write it");
  add_synth_flags(flags);
  flags.add("fold", "SIZE",
            "Store only about this much of each stack of experts and each table of n-grams, such "
            "as 32MiB. A simulated drive repeats it, and nothing else reads the file");
  flags.add("seed", "N", "0 by default");
  flags.parse(arguments);

  SynthRequest request = synth_request_from(flags);
  request.seed = flags.integer("seed", 0);
  if (flags.has("fold")) request.fold_bytes = flags.get("fold").size();
  const auto path = flags.get("output").path();
  catch_interrupts();
  const uint64_t start_ns = now_ns();
  const uint64_t bytes = synthesize(request, path);
  inform("wrote {} to {} in {:.1f} s.", decimal_size(bytes), path.string(),
         seconds_since(start_ns));
  return 0;
}

}  // namespace spillway::cli
