// The flags of the commands that answer requests: run, chat, serve and batch.
#pragma once

#include "flags.hpp"
#include "openai/query.hpp"
#include "plugin/pipeline.hpp"

namespace spillway::cli {

// Those of the template, the pipeline and the sampler.
void add_query_flags(Flags& flags);
// With the built-in sampling settings, so that bad flags are refused before a model is opened.
QueryDefaults query_defaults_from(const Flags& flags);
// The same with the model's sampling settings wherever no flag was given.
QueryDefaults with_model_defaults(QueryDefaults defaults, const Flags& flags, const Engine& engine);

// Says so if memory holds less than the model's whole context. The engine reports a -c itself.
void report_shrunk_context(const Pipeline& pipeline, const Engine& engine);

// Refuses a value that is out of range.
uint64_t count_from(const Flags& flags, const std::string& name, uint64_t otherwise,
                    uint64_t lowest, uint64_t highest);

}  // namespace spillway::cli
