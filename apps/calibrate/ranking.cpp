#include "calibrate/ranking.hpp"

#include <algorithm>
#include <cmath>

#include "base/log.hpp"

namespace spillway::calibrate {

namespace {

struct Candidate {
  Choice blocks;
  double damage = 0;  // together with the blocks that were skipped at its last trial
  double added_per_byte = 0;
  bool current = false;  // none has been skipped since
};

}  // namespace

std::vector<Choice> rank_blocks(std::span<const uint64_t> bytes, uint64_t wanted_bytes,
                                const Damage& damage, size_t trials_per_choice,
                                std::span<const Choice> pairs) {
  std::vector<bool> skipped(bytes.size());
  double damage_so_far = 0;
  // Returns their bytes.
  const auto mark = [&](const Choice& blocks, bool skip) {
    uint64_t sum = 0;
    for (const size_t block : blocks) {
      skipped[block] = skip;
      sum += bytes[block];
    }
    return sum;
  };
  const auto trial = [&](const Choice& blocks) {
    const auto size = static_cast<double>(mark(blocks, true));
    const double measured = damage(skipped);
    mark(blocks, false);
    const double total = std::isfinite(measured) ? measured : HUGE_VAL;
    return Candidate{blocks, total, (total - damage_so_far) / size, true};
  };
  std::vector<Candidate> candidates;
  for (size_t block = 0; block < bytes.size(); ++block) candidates.push_back(trial({block}));
  for (const Choice& pair : pairs) candidates.push_back(trial(pair));

  std::vector<Choice> ranking;
  for (uint64_t saved = 0; saved < wanted_bytes && !candidates.empty();) {
    const auto sort = [&] { std::ranges::stable_sort(candidates, {}, &Candidate::added_per_byte); };
    sort();
    for (size_t i = 0; i < trials_per_choice && !candidates[0].current; ++i) {
      candidates[0] = trial(candidates[0].blocks);
      sort();
    }
    const auto best = std::ranges::find_if(candidates, &Candidate::current);
    if (std::isinf(best->damage)) break;
    ranking.push_back(best->blocks);
    saved += mark(best->blocks, true);
    debug("after {} choices, the damage on the ranking text is {:.4f}", ranking.size(),
          best->damage);
    damage_so_far = best->damage;
    std::erase_if(candidates, [&](const Candidate& candidate) {
      return std::ranges::any_of(candidate.blocks, [&](size_t block) { return skipped[block]; });
    });
    for (Candidate& candidate : candidates) candidate.current = false;
  }
  return ranking;
}

}  // namespace spillway::calibrate
