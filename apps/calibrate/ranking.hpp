// The order in which to skip blocks: the least damage per byte first.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace spillway::calibrate {

// The damage of leaving out the marked blocks. It is 0 for none, and each call is one trial.
using Damage = std::function<double(const std::vector<bool>& skipped)>;

// Blocks that go together, as indices into `bytes`.
using Choice = std::vector<size_t>;

// Picks among single blocks and `pairs`, each block once, until they add up to `wanted_bytes` or
// all others do unbounded damage.
// Blocks can cover for each other, so a block's damage depends on which are already gone: before
// each choice, up to `trials_per_choice` of the most promising are measured again, at least one.
std::vector<Choice> rank_blocks(std::span<const uint64_t> bytes, uint64_t wanted_bytes,
                                const Damage& damage, size_t trials_per_choice,
                                std::span<const Choice> pairs = {});

}  // namespace spillway::calibrate
