// `spillway batch`: answers a JSON Lines file, and can be run again to go on.
#pragma once

#include <filesystem>

#include "batch/input.hpp"
#include "batch/rank.hpp"
#include "openai/query.hpp"

namespace spillway {

struct BatchOptions {
  std::filesystem::path output;
  size_t parallel = 256;  // sequences at once
  Rank rank;
};

struct BatchSettings {
  QueryDefaults defaults;
  // What the same flags meant in format 1: the built-in sampling settings, and special tokens only
  // if asked for. An output that was begun with these is finished with them.
  QueryDefaults format1_defaults;
  PluginChoice skip;
};

// A bad line gets an error as its answer. Lines whose pass failed get none, so that the next run
// tries them again, and this then fails once the rest are done.
void answer_batch(Engine& engine, const BatchSettings& settings, std::span<const InputLine> lines,
                  const BatchOptions& options);

}  // namespace spillway
