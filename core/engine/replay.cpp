#include "engine/replay.hpp"

#include <algorithm>
#include <utility>

#include "plugin/plugin_loader.hpp"
#include "weights/expert_advisor.hpp"

namespace spillway {

namespace {

class SimulatedCache {
 public:
  SimulatedCache(size_t experts, size_t slots) : slot_of_(experts, SPW_NO_SLOT), slots_(slots) {}

  const uint32_t* slot_indices() const { return slot_of_.data(); }

  // Returns the hits. The misses replace the lowest scores, but none of this step's own.
  size_t take(std::span<const ExpertId> chosen, const auto& score) {
    missing_.clear();
    for (const ExpertId id : chosen) {
      if (slot_of_[id] == SPW_NO_SLOT) missing_.push_back(id);
    }
    const size_t hits = chosen.size() - missing_.size();
    for (; !missing_.empty() && owners_.size() < slots_; missing_.pop_back()) {
      slot_of_[missing_.back()] = static_cast<uint32_t>(owners_.size());
      owners_.push_back(missing_.back());
    }
    if (missing_.empty()) return hits;
    victims_.clear();
    for (const ExpertId id : owners_) {
      const std::pair candidate(score(id), id);
      const bool enough = victims_.size() == missing_.size();
      if ((enough && candidate > victims_.back()) || std::ranges::count(chosen, id) > 0) continue;
      if (enough) victims_.pop_back();
      victims_.insert(std::ranges::upper_bound(victims_, candidate), candidate);
    }
    for (size_t i = 0; i < victims_.size(); ++i) {
      const uint32_t slot = std::exchange(slot_of_[victims_[i].second], SPW_NO_SLOT);
      owners_[slot] = missing_[i];
      slot_of_[missing_[i]] = slot;
    }
    return hits;
  }

 private:
  std::vector<uint32_t> slot_of_;
  size_t slots_;
  std::vector<ExpertId> owners_;
  std::vector<ExpertId> missing_;
  std::vector<std::pair<uint64_t, ExpertId>> victims_;
};

// `step(layer, chosen)` returns its hits. `chosen` is a part of the trace's choices.
double hit_rate(const RoutingTrace& trace, const auto& step) {
  size_t hits = 0;
  size_t counted = 0;
  std::span<const ExpertId> rest = trace.choices;
  for (size_t token = 0; token < trace.tokens(); ++token) {
    for (uint32_t layer = 0; layer < trace.chosen.size(); ++layer) {
      const size_t found = step(layer, rest.first(trace.chosen[layer]));
      rest = rest.subspan(trace.chosen[layer]);
      if (token < warm_up_tokens(trace)) continue;
      hits += found;
      counted += trace.chosen[layer];
    }
  }
  return static_cast<double>(hits) / static_cast<double>(counted);
}

double advised_hit_rate(const RoutingTrace& trace, size_t slots, PrefetchPolicy* policy) {
  SimulatedCache cache(trace.experts(), slots);
  ExpertAdvisor advisor(trace.experts(), policy);
  const std::vector<uint32_t> none_in_ram(trace.experts(), SPW_NO_SLOT);
  const uint32_t count = trace.layer_experts;
  std::vector<uint32_t> demand;
  return hit_rate(trace, [&](uint32_t layer, std::span<const ExpertId> chosen) {
    advisor.begin_step(chosen);
    const size_t hits =
        cache.take(chosen, [&](ExpertId id) { return advisor.score(id, Tier::device); });
    demand.assign(count, 0);
    for (const ExpertId id : chosen) demand[id % count] = 1;
    advisor.advise({.first = layer * count,
                    .count = count,
                    .next_count = layer + 1 < trace.chosen.size() ? count : 0,
                    .chosen = trace.chosen[layer],
                    .tokens = 1,
                    .demand = demand.data(),
                    .device_slots = cache.slot_indices(),
                    .host_slots = none_in_ram.data(),
                    .device_slot_count = slots});
    return hits;
  });
}

// Evicts the expert whose next use is furthest away.
double best_hit_rate(const RoutingTrace& trace, size_t slots) {
  // A use's score is the number of choices that are left after it, and 0 stands for never.
  std::vector<uint64_t> scores(trace.experts());
  std::vector<uint64_t> next_use(trace.choices.size());
  for (size_t at = next_use.size(); at-- > 0;) {
    next_use[at] = std::exchange(scores[trace.choices[at]], next_use.size() - at);
  }
  SimulatedCache cache(trace.experts(), slots);
  size_t at = 0;
  return hit_rate(trace, [&](uint32_t /*layer*/, std::span<const ExpertId> chosen) {
    for (const ExpertId id : chosen) scores[id] = next_use[at++];
    return cache.take(chosen, [&](ExpertId id) { return scores[id]; });
  });
}

}  // namespace

ReplayResult replay(const RoutingTrace& trace, size_t slots, const Pipeline& pipeline) {
  const PluginLoader plugins(pipeline.plugin_paths);
  std::optional<PrefetchPolicy> policy;
  if (!pipeline.prefetch.empty()) policy.emplace(plugins.create(pipeline.prefetch));
  return {advised_hit_rate(trace, slots, policy ? &*policy : nullptr),
          advised_hit_rate(trace, slots, nullptr), best_hit_rate(trace, slots)};
}

}  // namespace spillway
