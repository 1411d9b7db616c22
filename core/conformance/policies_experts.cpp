#include <algorithm>
#include <numeric>
#include <random>

#include "conformance/policies.hpp"
#include "spillway/experts.h"

namespace spillway::conformance {

namespace {

// Three passes over four layers, with random routing and a third of the experts on the device.
template <uint32_t tokens, bool guesses>
void advises_its_own_two_layers(const PluginFactory& create) {
  constexpr uint32_t layers = 4;
  constexpr uint32_t count = 16;
  constexpr uint32_t chosen = 2;
  const Plugin plugin = create();
  const auto& table = plugin.table<spw_experts>(SPW_EXPERTS_INTERFACE);
  std::mt19937 random(tokens);
  std::vector<uint64_t> worth(size_t{layers} * count, uint64_t{1} << 32);
  std::vector<uint32_t> host_slots(worth.size());
  std::iota(host_slots.begin(), host_slots.end(), 0);
  std::vector<uint32_t> device_slots = host_slots;
  for (uint32_t& slot : device_slots) slot = slot % 3 == 0 ? slot / 3 : SPW_NO_SLOT;

  for (uint32_t step = 0; step < 3 * layers; ++step) {
    const uint32_t first = step % layers * count;
    const uint32_t next_count = step % layers + 1 < layers ? count : 0;
    std::vector<uint32_t> demand(count);
    for (uint32_t token = 0; token < tokens; ++token) {
      const uint32_t choice = random() % count;
      for (uint32_t rank = 0; rank < chosen; ++rank) ++demand[(choice + rank) % count];
    }
    std::vector<uint32_t> likely(guesses ? std::min(tokens * chosen, next_count) : 0);
    std::iota(likely.begin(), likely.end(), first + count);
    const spw_routing routing{sizeof routing,
                              first,
                              count,
                              next_count,
                              chosen,
                              tokens,
                              demand.data(),
                              likely.data(),
                              likely.size(),
                              device_slots.data(),
                              host_slots.data(),
                              worth.size(),
                              (worth.size() + 2) / 3};
    std::vector<uint32_t> fetch(count + next_count);
    spw_expert_advice advice{sizeof advice, worth.data(), fetch.data(), 0, 0};
    table.advise(plugin.self(), &routing, &advice);
    if (advice.worth != worth.data() || advice.fetch != fetch.data()) {
      fail("worth or fetch was replaced instead of written to.");
    }
    if (advice.fetch_count > fetch.size() || advice.certain_count > advice.fetch_count) {
      fail("it advises to fetch {} experts, {} for certain, with room for {}.", advice.fetch_count,
           advice.certain_count, fetch.size());
    }
    for (const uint32_t id : std::span(fetch).first(advice.fetch_count)) {
      if (id - first >= fetch.size()) fail("it advises expert {} at the layer of {}.", id, first);
    }
  }
}

}  // namespace

std::span<const PolicyCase> expert_advice_cases() {
  static constexpr PolicyCase cases[] = {
      {"AdvisesWithinRangeForOneToken", advises_its_own_two_layers<1, true>},
      {"AdvisesWithinRangeForABatch", advises_its_own_two_layers<24, true>},
      {"AdvisesWithinRangeForAPrompt", advises_its_own_two_layers<512, false>},
  };
  return cases;
}

}  // namespace spillway::conformance
