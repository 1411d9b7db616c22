// Recency would evict, from a cache that is small beside a pass, each expert just before the next
// pass wants it. Plain counts would never let a new favourite in. Decayed counts do neither.
#include "expert_scores.hpp"

#include <algorithm>
#include <bit>
#include <span>

namespace prefetch {

namespace {

// Tuned on Kimi-Linear's routing. Halving or doubling one moves the hits by under a point.
constexpr float recent_rate = 0.4F;
constexpr float lasting_rate = 0.015F;
constexpr float recent_weight = 0.45F;
constexpr float popularity_weight = 0.4F;
// One without a copy in RAM must be copied down when it leaves the device. Where RAM has room for
// some second copies, this halves those copies on recorded routing, for under a point of hits.
constexpr float only_copy_worth = 0.03F;

// In tokens: what an even start is worth, the most that is remembered, and the most that one pass
// counts for, so that a prompt does not drown the rest.
constexpr float least_evidence = 16;
constexpr float most_evidence = 1000;
constexpr float most_pass_evidence = 32;
// Keeps a decaying share from becoming subnormal, which is slow.
constexpr float never = 1e-12F;

// Positive floats sort as their bits do. These stay below the host's clock, so an expert that has
// just been fetched is safe until its layer has run.
uint64_t score_of(float likelihood) { return std::bit_cast<uint32_t>(likelihood); }

// The caches are exclusive with next to no room for second copies, so that each expert that stays
// on the device takes another down to RAM.
bool swaps(const spw_routing& routing) {
  const size_t device = routing.device_slot_count;
  return routing.host_slot_count >= device &&
         routing.host_slot_count + device < routing.expert_count + device / 8;
}

}  // namespace

void ExpertScores::update(const spw_routing& routing, const spw_expert_advice& advice) {
  if (recent_.size() != routing.expert_count) start(routing, advice);
  const bool holds_back = swaps(routing);
  before_.resize(holds_back ? routing.count : 0);
  for (size_t i = 0; i < before_.size(); ++i) before_[i] = likelihood(routing.first + i);
  learn(routing);
  write(routing.first, routing.count, routing.host_slots, advice);
  if (holds_back) hold_back_newcomers(routing, advice);
  // What a later layer is about to choose should last until then.
  for (const spw_expert_guess& guess : std::span(routing.guesses, routing.guess_count)) {
    for (uint64_t* scores : {advice.worth, advice.host_worth}) {
      if (scores == nullptr) continue;
      scores[guess.expert] = std::max(scores[guess.expert], score_of(guess.confidence));
    }
  }
}

void ExpertScores::start(const spw_routing& routing, const spw_expert_advice& advice) {
  const size_t experts = routing.expert_count;
  const bool known = routing.popularity != nullptr;
  popularity_.assign(experts,
                     static_cast<float>(routing.chosen) / static_cast<float>(routing.count));
  if (known) std::copy_n(routing.popularity, experts, popularity_.begin());
  evidence_.assign(experts, known ? most_evidence / 4 : least_evidence);
  lasting_.assign(experts, 0);
  recent_.assign(experts, 0);
  write(0, experts, routing.host_slots, advice);
}

void ExpertScores::learn(const spw_routing& routing) {
  const auto tokens = static_cast<float>(routing.tokens);
  const float weight = std::min(tokens, most_pass_evidence);
  float& evidence = evidence_[routing.first];
  evidence = std::min(evidence + weight, most_evidence);
  const float rate = weight / evidence;
  const float per_token = 1 / tokens;
  const std::span demand(routing.demand, routing.count);
  float* const popularity = &popularity_[routing.first];
  for (size_t i = 0; i < demand.size(); ++i) {
    popularity[i] += rate * (static_cast<float>(demand[i]) * per_token + never - popularity[i]);
  }
  if (is_prompt(routing)) return;
  float* const recent = &recent_[routing.first];
  float* const lasting = &lasting_[routing.first];
  for (size_t i = 0; i < demand.size(); ++i) {
    const float chosen = static_cast<float>(demand[i] > 0) + never;
    recent[i] += recent_rate * (chosen - recent[i]);
    lasting[i] += lasting_rate * (chosen - lasting[i]);
  }
}

float ExpertScores::likelihood(size_t id) const {
  return recent_weight * recent_[id] + lasting_[id] + popularity_weight * popularity_[id];
}

void ExpertScores::write(size_t first, size_t count, const uint32_t* host_slots,
                         const spw_expert_advice& advice) const {
  for (size_t id = first; id < first + count; ++id) {
    const float likely = likelihood(id);
    advice.worth[id] = score_of(likely + (host_slots[id] == SPW_NO_SLOT ? only_copy_worth : 0));
    if (advice.host_worth != nullptr) advice.host_worth[id] = score_of(likely);
  }
}

// One that has just crossed the link stays only if it was worth that before this pass chose it. The
// others give their slots to the next to cross, and RAM still holds them. On recorded routing that
// saves over half of the copies down, for one or two points of hits.
void ExpertScores::hold_back_newcomers(const spw_routing& routing,
                                       const spw_expert_advice& advice) const {
  for (size_t i = 0; i < routing.count; ++i) {
    const size_t id = routing.first + i;
    if (routing.host_slots[id] == SPW_NO_SLOT) continue;
    advice.worth[id] = score_of(std::min(before_[i], likelihood(id)) + only_copy_worth);
  }
}

}  // namespace prefetch
