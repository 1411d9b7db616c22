#include <algorithm>
#include <numeric>
#include <random>

#include "conformance/other_size.hpp"
#include "conformance/policies.hpp"
#include "spillway/experts.h"

namespace spillway::conformance {

namespace {

constexpr uint32_t layers = 4;
constexpr uint32_t count = 16;
constexpr uint32_t chosen = 2;
constexpr uint32_t experts = layers * count;

struct Scene {
  uint32_t tokens = 1;
  bool likely = true;
  bool drive = false;  // RAM holds only some, there are guesses, and earlier runs are known
  uint32_t routing_size = sizeof(spw_routing);
  uint32_t advice_size = sizeof(spw_expert_advice);
};

std::vector<uint32_t> slots_of_every_third(uint32_t from) {
  std::vector<uint32_t> slots(experts, SPW_NO_SLOT);
  for (uint32_t id = from; id < experts; id += 3) slots[id] = id / 3;
  return slots;
}

std::vector<spw_expert_guess> guesses_after(uint32_t layer) {
  std::vector<spw_expert_guess> guesses;
  for (uint32_t ahead = 1; layer + ahead < layers; ++ahead) {
    for (uint32_t rank = 0; rank < chosen; ++rank) {
      const float confidence = 1 - 0.2F * static_cast<float>(guesses.size());
      guesses.push_back({(layer + ahead) * count + rank, ahead, std::max(confidence, 0.0F)});
    }
  }
  return guesses;
}

void check_reads(const spw_routing& routing, const spw_expert_advice& advice) {
  if (advice.read_count > routing.guess_count) {
    fail("it advises to read {} experts, with room for {}.", advice.read_count,
         routing.guess_count);
  }
  for (const uint32_t id : std::span(advice.read, advice.read_count)) {
    if (id >= routing.first + count && id < experts) continue;
    fail("it advises to read expert {}, which is of no layer after that of {}.", id, routing.first);
  }
}

void check_fetches(const spw_routing& routing, const spw_expert_advice& advice) {
  const size_t room = routing.count + routing.next_count;
  if (advice.fetch_count > room || advice.certain_count > advice.fetch_count) {
    fail("it advises to fetch {} experts, {} for certain, with room for {}.", advice.fetch_count,
         advice.certain_count, room);
  }
  for (const uint32_t id : std::span(advice.fetch, advice.fetch_count)) {
    if (id - routing.first >= room)
      fail("it advises expert {} at the layer of {}.", id, routing.first);
  }
}

void ask(const Plugin& plugin, const Scene& scene, const spw_routing& routing,
         std::vector<uint64_t>& worth, std::vector<uint64_t>& host_worth) {
  std::vector<uint32_t> fetch(routing.count + routing.next_count);
  std::vector<uint32_t> read(routing.guess_count);
  OtherSize shown(routing, scene.routing_size);
  OtherSize advice(spw_expert_advice{.worth = worth.data(),
                                     .fetch = fetch.data(),
                                     .host_worth = host_worth.data(),
                                     .read = read.data()},
                   scene.advice_size);
  plugin.table<spw_experts>(SPW_EXPERTS_INTERFACE).advise(plugin.self(), shown.get(), advice.get());
  advice.require_honoured("spw_expert_advice");
  if (advice->worth != worth.data() || advice->fetch != fetch.data()) {
    fail("worth or fetch was replaced instead of written to.");
  }
  if (scene.advice_size >= sizeof(spw_expert_advice)) {
    if (advice->host_worth != host_worth.data() || advice->read != read.data()) {
      fail("host_worth or read was replaced instead of written to.");
    }
    check_reads(routing, *advice.get());
  }
  check_fetches(routing, *advice.get());
}

// Three passes, with random routing.
void advises_within_range(const PluginFactory& create, const Scene& scene) {
  const Plugin plugin = create();
  std::mt19937 random(scene.tokens);
  std::vector<uint64_t> worth(experts, uint64_t{1} << 32);
  std::vector<uint64_t> host_worth = worth;
  const std::vector<uint32_t> device_slots = slots_of_every_third(0);
  std::vector<uint32_t> host_slots = slots_of_every_third(1);
  if (!scene.drive) std::iota(host_slots.begin(), host_slots.end(), 0);
  std::vector<float> popularity(experts);
  for (uint32_t id = 0; id < experts; id += count) popularity[id] = popularity[id + 1] = 1;

  for (uint32_t step = 0; step < 3 * layers; ++step) {
    const uint32_t layer = step % layers;
    const uint32_t next_count = layer + 1 < layers ? count : 0;
    std::vector<uint32_t> demand(count);
    for (uint32_t token = 0; token < scene.tokens; ++token) {
      const uint32_t choice = random() % count;
      for (uint32_t rank = 0; rank < chosen; ++rank) ++demand[(choice + rank) % count];
    }
    std::vector<uint32_t> likely(scene.likely ? std::min(scene.tokens * chosen, next_count) : 0);
    std::iota(likely.begin(), likely.end(), (layer + 1) * count);
    const std::vector<spw_expert_guess> guesses = guesses_after(scene.drive ? layer : layers);
    const spw_routing routing{.first = layer * count,
                              .count = count,
                              .next_count = next_count,
                              .chosen = chosen,
                              .tokens = scene.tokens,
                              .demand = demand.data(),
                              .likely = likely.data(),
                              .likely_count = likely.size(),
                              .device_slots = device_slots.data(),
                              .host_slots = host_slots.data(),
                              .expert_count = experts,
                              .device_slot_count = (experts + 2) / 3,
                              .host_slot_count = scene.drive ? experts / 3 : experts,
                              .guesses = guesses.data(),
                              .guess_count = guesses.size(),
                              .popularity = scene.drive ? popularity.data() : nullptr,
                              .drive_depth = scene.drive ? step % (chosen + 1) : 0,
                              .link_depth = step % 2};
    ask(plugin, scene, routing, worth, host_worth);
  }
}

template <Scene scene>
void in_scene(const PluginFactory& create) {
  advises_within_range(create, scene);
}

constexpr Scene older_host{.routing_size = offsetof(spw_routing, host_slot_count),
                           .advice_size = offsetof(spw_expert_advice, host_worth)};
constexpr Scene newer_host{.drive = true,
                           .routing_size = OtherSize<spw_routing>::longer,
                           .advice_size = OtherSize<spw_expert_advice>::longer};

}  // namespace

std::span<const PolicyCase> expert_advice_cases() {
  static constexpr PolicyCase cases[] = {
      {"AdvisesWithinRangeForOneToken", in_scene<Scene{}>},
      {"AdvisesWithinRangeForABatch", in_scene<Scene{.tokens = 24}>},
      {"AdvisesWithinRangeForAPrompt", in_scene<Scene{.tokens = 512, .likely = false}>},
      {"AdvisesReadsOfLaterLayers", in_scene<Scene{.drive = true}>},
      {"HonoursAnOlderHostsSizes", in_scene<older_host>},
      {"HonoursANewerHostsSizes", in_scene<newer_host>},
  };
  return cases;
}

}  // namespace spillway::conformance
