// The flags of the commands that answer requests: run, chat, serve and batch.
#pragma once

#include "flags.hpp"
#include "openai/query.hpp"

namespace spillway::cli {

// Those of the template, the pipeline and the sampler.
void add_query_flags(Flags& flags);
QueryDefaults query_defaults_from(const Flags& flags);

// Refuses a value that is out of range.
uint64_t count_from(const Flags& flags, const std::string& name, uint64_t otherwise,
                    uint64_t lowest, uint64_t highest);

}  // namespace spillway::cli
