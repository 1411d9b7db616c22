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
  // Among several instances, which one this is. An option may then list a value for each.
  std::optional<size_t> instance;

  bool empty() const { return plugins.empty(); }
};

inline PluginChoice instance_of(PluginChoice choice, size_t index) {
  choice.instance = index;
  return choice;
}

// What `{plugin: NAME, options: {...}}` would give.
PluginChoice choose_plugin(const std::string& plugin,
                           const std::map<std::string, std::string>& options = {});

struct Pipeline {
  std::string model;
  std::optional<uint64_t> context;
  std::vector<std::filesystem::path> plugin_paths;

  PluginChoice device_kernels;
  std::optional<uint64_t> device_count;
  std::optional<double> secondary_share;  // of the weights that cross a link
  PluginChoice cpu_kernels;
  std::optional<double> cpu_share;  // of the RAM tier's bytes, in a pass of few tokens

  uint64_t pass_tokens = 0;             // the most in one pass
  std::optional<uint64_t> span_tokens;  // the most in a pass that goes layer by layer
  bool warm_start = false;
  int32_t cache_type = 0;  // SPW_TYPE_KV_*

  std::optional<uint64_t> tile_bytes;
  std::vector<std::optional<uint64_t>> vram;  // one cap for each device, or one for all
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
  std::optional<uint64_t> draft_device;
  std::optional<bool> draft_head;  // empty for where it pays
  std::optional<uint64_t> draft_nodes;
  std::optional<uint64_t> draft_depth;
  std::optional<uint64_t> draft_children;  // the most guesses after one token; 1 makes a chain

  std::optional<uint64_t> vram_of(size_t device) const {
    return vram.size() == 1 ? vram[0] : device < vram.size() ? vram[device] : std::nullopt;
  }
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
