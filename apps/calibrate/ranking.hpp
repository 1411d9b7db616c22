// The order in which to skip blocks: the least damage per byte first.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace spillway::calibrate {

// Blocks can cover for each other, so a block's damage depends on which are already gone. Before
// each choice, this many of the most promising are measured again.
inline constexpr size_t most_trials_per_choice = 3;

// The damage of leaving out the marked blocks. It is 0 for none, and each call is one trial.
using Damage = std::function<double(const std::vector<bool>& skipped)>;

// Indices into `bytes`, until they add up to `wanted_bytes` or all others do unbounded damage.
std::vector<size_t> rank_blocks(std::span<const uint64_t> bytes, uint64_t wanted_bytes,
                                const Damage& damage);

}  // namespace spillway::calibrate
