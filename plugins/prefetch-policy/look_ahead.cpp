#include "look_ahead.hpp"

#include <span>

#include "spillway/sized.hpp"

namespace prefetch {

namespace {

// A wrong guess costs an idle drive little, but a piece of it may be in a needed read's way.
constexpr float least_confidence = 0.1F;

void advise_fetches(const spw_routing& routing, spw_expert_advice& advice) {
  const auto fetch = [&](uint32_t id) { advice.fetch[advice.fetch_count++] = id; };
  if (routing.likely_count == 0 && is_prompt(routing)) {
    for (uint32_t i = 0; i < routing.next_count; ++i) fetch(routing.first + routing.count + i);
    advice.certain_count = advice.fetch_count;
    return;
  }
  for (const uint32_t id : std::span(routing.likely, routing.likely_count)) fetch(id);
  // What the CPU computes now should be in VRAM the next time.
  for (uint32_t i = 0; i < routing.count; ++i) {
    if (routing.demand[i] > 0) fetch(routing.first + i);
  }
}

// One with a slot in RAM may still be on its way, and goes on only if it is advised again.
void advise_reads(const spw_routing& routing, spw_expert_advice& advice) {
  for (const spw_expert_guess& guess : std::span(routing.guesses, routing.guess_count)) {
    if (guess.confidence >= least_confidence && routing.device_slots[guess.expert] == SPW_NO_SLOT) {
      advice.read[advice.read_count++] = guess.expert;
    }
  }
}

}  // namespace

void look_ahead(ExpertScores& scores, bool reads_ahead, const spw_routing* routing,
                spw_expert_advice* advice) {
  const spw_routing seen = spw::read_sized(routing);
  spw_expert_advice given = spw::read_sized(advice);
  scores.update(seen, given);
  advise_fetches(seen, given);
  if (reads_ahead && given.read != nullptr) advise_reads(seen, given);
  spw::copy_sized(advice, &given);
}

}  // namespace prefetch
