// The flags that several commands share.
#pragma once

#include "engine/engine.hpp"
#include "engine/generator.hpp"
#include "flags.hpp"

namespace spillway::cli {

void add_pipeline_flags(Flags& flags);
void add_routing_flag(Flags& flags);
void add_cache_flags(Flags& flags);
// `file` stands in for --config. `defaults` come after the file and before the flags.
Pipeline pipeline_from(const Flags& flags, const std::optional<std::string>& file = {},
                       std::vector<Override> defaults = {});
// Those that were given, to hand on to another command.
Arguments pipeline_arguments(const Flags& flags);
// With a progress bar, and with passes that Ctrl-C interrupts once `catch_interrupts` is called.
// Refuses a --trace that would replace a file of another kind.
RuntimeOptions runtime_options_from(const Flags& flags);
// Downloads a model that is named on the hub.
Engine open_engine(const Pipeline& pipeline, const RuntimeOptions& options);

// -n, -t, --top-k and the like.
void add_sampling_flags(Flags& flags);
// The flags that were given, over `sampling`.
SamplingSettings sampling_from(const Flags& flags, SamplingSettings sampling);
// All but the prompt, over the built-in settings.
Request request_from(const Flags& flags);

// -p and -f.
void add_text_flags(Flags& flags);
// From either, or else from standard input.
std::string text_from(const Flags& flags);
// A flag's value, or "". Refuses one that is not UTF-8.
std::string utf8_from(const Flags& flags, const std::string& name);
// Without a byte-order mark, and with plain line feeds. "-" is standard input. Refuses a file that
// is not UTF-8.
std::string read_text_file(const std::string& path);

}  // namespace spillway::cli
