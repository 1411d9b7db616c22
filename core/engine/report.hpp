// What the engine tells apps of its machine, its plan and the speed to expect.
#pragma once

#include <string>

#include "base/tiers.hpp"

namespace spillway {

struct DeviceUse {
  uint32_t number = 0;  // as in --gpus
  std::string name;
  uint64_t weight_bytes = 0;
  uint64_t buffer_bytes = 0;  // all else that it holds
  Traffic traffic;            // its part of the totals', from its own memory and over its link
};

struct Report {
  std::string device;  // the names of all in use
  bool device_is_cpu = false;
  Bandwidths bandwidths;
  uint64_t weight_bytes = 0;
  uint64_t tiles = 0;
  uint64_t experts = 0;
  uint64_t longest_context = 0;   // that fits
  uint64_t resident_context = 0;  // and that fits on the device
  uint64_t kv_token_bytes = 0;
  uint64_t pass_tokens = 0;
  uint64_t span_tokens = 0;  // that one trip through the weights can carry
  bool drafts = false;
  std::vector<std::string> left_out;  // why, for each GPU that is not used
};

// A plan, and what a pass of some size takes under it.
struct Forecast : Prediction {
  TierBytes weights;
  uint64_t device_ring = 0;
  uint64_t ram_ring = 0;
  uint64_t buffer_bytes = 0;    // on the device: the KV cache, the workspace and any draft model
  uint64_t overflow_bytes = 0;  // of the KV cache, in RAM
  uint64_t device_experts = 0;
  bool spills = false;
  std::vector<DeviceUse> secondary;  // without traffic. Their weights count in `weights` too
};

// What a forecast may suppose to be otherwise.
struct Supposition {
  uint64_t more_vram = 0;
  uint64_t more_ram = 0;
  std::vector<double Bandwidths::*> doubled;
  std::vector<bool> skipped;     // one for each block, or empty
  bool typical_routing = false;  // in a pass of one token, in place of even routing
};

}  // namespace spillway
