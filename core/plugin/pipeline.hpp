// The pipeline: which plugin plays each role, and the budgets. An empty optional means auto.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plugin/setting.hpp"

namespace spillway {

struct PluginChoice {
  // The first that can run here is taken. Empty for `plugin: none`.
  std::vector<std::string> plugins;
  std::map<std::string, Setting> options;
  std::string place;
  bool built_in = false;  // the user has not touched it

  bool empty() const { return plugins.empty(); }
};

// What `{plugin: NAME, options: {...}}` would give.
PluginChoice choose_plugin(const std::string& plugin,
                           const std::map<std::string, std::string>& options = {});

struct Pipeline {
  std::string model;
  std::optional<uint64_t> context;
  std::vector<std::filesystem::path> plugin_paths;

  PluginChoice device_kernels;
  PluginChoice cpu_kernels;
  std::optional<double> cpu_share;  // of the RAM tier's bytes, in a pass of few tokens

  uint64_t pass_tokens = 0;             // the most in one pass
  std::optional<uint64_t> span_tokens;  // the most in a pass that goes layer by layer
  bool warm_start = false;
  int32_t cache_type = 0;  // SPW_TYPE_KV_*

  std::optional<uint64_t> tile_bytes;
  std::optional<uint64_t> vram;
  std::optional<uint64_t> ram;
  std::optional<uint64_t> device_weights;
  std::optional<uint64_t> device_ring;
  std::optional<uint64_t> device_experts;
  std::optional<uint64_t> ram_weights;
  std::optional<uint64_t> ram_ring;
  std::optional<uint64_t> ram_experts;
  std::optional<uint64_t> device_state;  // of idle conversations
  std::optional<uint64_t> ram_state;
  PluginChoice ram_memory;
  PluginChoice storage;
  PluginChoice streaming_storage;  // replaces `storage` when weights must be read in every pass
  double read_timeout = 0;         // in seconds

  PluginChoice prefetch;
  PluginChoice skip;
  PluginChoice draft;
  std::string draft_model;
  std::optional<bool> draft_head;  // empty for where it pays
  std::optional<uint64_t> draft_nodes;
  std::optional<uint64_t> draft_depth;
  std::optional<uint64_t> draft_children;  // the most guesses after one token; 1 makes a chain
};

// A key of the pipeline, set from the command line.
struct Override {
  std::string key;
  std::string value;
  // The flag that stands for the key, whose value is plain text. Empty for --set, which takes YAML.
  std::string flag;
};

// The built-in pipeline, then `file` unless it is empty, then the overrides in order.
Pipeline read_pipeline(const std::filesystem::path& file = {},
                       const std::vector<Override>& overrides = {});

}  // namespace spillway
