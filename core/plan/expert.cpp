#include "plan/expert.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace spillway {

Extent ExpertLayer::extent(ExpertId id, size_t part) const {
  if (!scattered[part].empty()) return scattered[part][id - first];
  Extent result = extents[part];
  result.offset += (id - first) * strides[part];
  return result;
}

// In RAM there is room to widen each read to whole pages on both sides.
uint64_t ExpertLayer::slot_bytes(Tier tier) const {
  uint64_t total = 0;
  for (const Extent& part : extents) {
    total += tier == Tier::device ? spw::round_up(part.bytes, device_alignment)
                                  : spw::round_up(part.bytes, page_bytes) + page_bytes;
  }
  return total;
}

uint64_t expert_table_bytes(std::span<const ExpertLayer> layers) {
  return layers.empty() ? 0 : 3 * sizeof(void*) * (layers.back().first + layers.back().count);
}

ExpertPools::ExpertPools(std::span<const ExpertLayer> layers) {
  pool_of_layer.reserve(layers.size());
  for (const ExpertLayer& layer : layers) {
    const TierBytes size{{layer.slot_bytes(Tier::device), layer.slot_bytes(Tier::ram)}};
    const size_t pool = std::ranges::find(pools, size, &ExpertPool::slot_bytes) - pools.begin();
    if (pool == pools.size()) pools.push_back({size});
    pools[pool].experts += layer.count;
    pool_of_layer.push_back(pool);
  }
}

uint64_t ExpertPools::least_bytes(Tier tier) const {
  return bytes(tier, std::vector<uint64_t>(pools.size(), 1));
}

uint64_t ExpertPools::whole_bytes(Tier tier) const {
  uint64_t total = 0;
  for (const ExpertPool& pool : pools) total += pool.experts * pool.slot_bytes[tier];
  return total;
}

std::vector<uint64_t> ExpertPools::slots(Tier tier, uint64_t bytes) const {
  const uint64_t least = least_bytes(tier);
  const uint64_t most = whole_bytes(tier) - least;
  const uint64_t spare = std::min(less(bytes, least), most);
  std::vector<uint64_t> counts;
  counts.reserve(pools.size());
  for (const ExpertPool& pool : pools) {
    counts.push_back(1 + (pool.experts - 1) * spare / std::max<uint64_t>(most, 1));
  }
  return counts;
}

uint64_t ExpertPools::bytes(Tier tier, std::span<const uint64_t> slots) const {
  uint64_t total = 0;
  for (size_t i = 0; i < slots.size(); ++i) total += slots[i] * pools[i].slot_bytes[tier];
  return total;
}

}  // namespace spillway
