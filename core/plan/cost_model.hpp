// How long work takes, from the measured bandwidths. The one model behind `plan`, the split between
// the link and the CPU, and the size of draft trees.
#pragma once

#include "plan/device_split.hpp"

namespace spillway {

// Up to here the CPU's speed depends on the exact number of tokens, and beyond on its arithmetic.
inline constexpr uint64_t most_matvec_tokens = 8;
// A pass of more tokens is wide: it wants so many experts that none are guessed.
inline constexpr uint64_t most_narrow_tokens = 32;
// The CPU has buffers for no more.
inline constexpr uint64_t most_shared_tokens = 512;
// Queueing the copy that hands the device one of the CPU's results in a wide pass.
inline constexpr double result_copy_seconds = 3e-6;

// Counts a tile that comes from that tier.
void add_traffic(Traffic& traffic, Tier tier, bool cpu_computes, uint64_t bytes);

class CostModel {
 public:
  // Without a share, the CPU takes the share that makes a pass shortest.
  CostModel(const Weights& weights, const Bandwidths& measured,
            std::optional<double> share = std::nullopt)
      : bandwidths(measured), cpu_share(share), weights_(weights) {}

  // Of a pass whose tokens see `seen` others on average, and whose attention reads `kv_bytes` on
  // the device and `overflow_bytes` over the link.
  Prediction predict(const Plan& plan, uint64_t tokens, uint64_t seen = 0, uint64_t kv_bytes = 0,
                     uint64_t overflow_bytes = 0) const;
  // Of one expert, while the link and the CPU both work.
  double link_seconds(const ExpertLayer& layer, size_t device = 0) const;
  // Of bringing a secondary device's results for so many tokens to the main one.
  double result_seconds(const ExpertLayer& layer, uint32_t tokens, size_t device) const;
  double drive_seconds(const ExpertLayer& layer) const;
  double cpu_seconds(const ExpertLayer& layer, uint32_t tokens, bool wide = false) const;

  // The survey knows neither this model's types nor what else the machine is doing. The first
  // returns whether predictions have changed: for that many tokens, or for all above
  // `most_matvec_tokens`.
  bool learn_tile_speed(uint64_t tokens, double cpu_bytes_per_second);
  void learn_expert_seconds(double predicted, double measured, bool wide = false);

  Bandwidths bandwidths;
  std::optional<double> cpu_share;
  std::optional<double> secondary_share;  // empty for the one that makes a pass shortest
  uint64_t cpu_tokens = 0;                // in a wide pass that the CPU has buffers for

 private:
  Weights weights_;
  // In bytes per second for each number of tokens, and at index 0 in bytes times tokens for more.
  // It is 0 until the CPU has taken part in such a pass.
  struct TileSpeed {
    double recent = 0;
    double planned_with = 0;
  };
  std::array<TileSpeed, most_matvec_tokens + 1> tile_speeds_;
  // In narrow passes, where unpacking sets the pace, and in wide ones.
  std::array<double, 2> expert_slowness_{1, 1};
};

}  // namespace spillway
