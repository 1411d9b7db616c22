#pragma once

#include <array>
#include <span>
#include <vector>

#include "plan/tile.hpp"

namespace spillway {

// Experts are numbered through the layers.
using ExpertId = uint32_t;

// The experts of one layer, which are alike. Each is a gate, an up and a down that move together.
struct ExpertLayer {
  uint32_t layer = 0;
  ExpertId first = 0;
  uint32_t count = 0;
  uint32_t chosen = 0;                // by each token
  std::array<Extent, 3> extents;      // of the first
  std::array<uint64_t, 3> strides{};  // from one expert to the next
  uint64_t weights = 0;               // how many, in one expert
  // Where each expert is, for a part whose experts are not evenly spaced in one file.
  std::array<std::vector<Extent>, 3> scattered{};
  uint64_t row_bytes = 0;  // of one token's input, and of one expert's output for it

  Extent extent(ExpertId id, size_t part) const;
  uint64_t bytes() const { return extents[0].bytes + extents[1].bytes + extents[2].bytes; }
  uint64_t slot_bytes(Tier tier) const;
};

// Experts of one size, which can take each other's slots. Most models have one or two such pools.
struct ExpertPool {
  TierBytes slot_bytes;
  uint64_t experts = 0;
};

struct ExpertPools {
  explicit ExpertPools(std::span<const ExpertLayer> layers);

  // Of a cache in that tier with one slot in each pool, and with a slot for every expert.
  uint64_t least_bytes(Tier tier) const;
  uint64_t whole_bytes(Tier tier) const;
  // The slots of each pool in a cache of that size: the same share of each, and at least one.
  std::vector<uint64_t> slots(Tier tier, uint64_t bytes) const;
  uint64_t bytes(Tier tier, std::span<const uint64_t> slots) const;

  std::vector<ExpertPool> pools;
  std::vector<uint32_t> pool_of_layer;
};

// Of the device's lists of where each expert's three parts are.
uint64_t expert_table_bytes(std::span<const ExpertLayer> layers);

// What a step computes for each token besides its products with weights, in operations.
struct StepCost {
  double per_token = 0;
  double per_seen_token = 0;
  uint64_t most_seen = UINT64_MAX;
};

// All that a model keeps in the tiers.
struct Weights {
  std::span<const Tile> tiles;
  std::span<const ExpertLayer> experts;
  std::span<const StepCost> costs;
};

}  // namespace spillway
