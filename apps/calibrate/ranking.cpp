#include "calibrate/ranking.hpp"

#include <algorithm>
#include <cmath>

#include "host/log.hpp"

namespace spillway::calibrate {

namespace {

struct Candidate {
  size_t block = 0;
  double damage = 0;  // together with the blocks that were skipped at its last trial
  double added_per_byte = 0;
  bool current = false;  // none has been skipped since
};

}  // namespace

std::vector<size_t> rank_blocks(std::span<const uint64_t> bytes, uint64_t wanted_bytes,
                                const Damage& damage, size_t trials_per_choice) {
  std::vector<bool> skipped(bytes.size());
  double damage_so_far = 0;
  const auto trial = [&](size_t block) {
    skipped[block] = true;
    const double measured = damage(skipped);
    skipped[block] = false;
    const double total = std::isfinite(measured) ? measured : HUGE_VAL;
    return Candidate{block, total, (total - damage_so_far) / static_cast<double>(bytes[block]),
                     true};
  };
  std::vector<Candidate> candidates;
  for (size_t block = 0; block < bytes.size(); ++block) candidates.push_back(trial(block));

  std::vector<size_t> ranking;
  for (uint64_t saved = 0; saved < wanted_bytes && !candidates.empty();) {
    const auto sort = [&] { std::ranges::stable_sort(candidates, {}, &Candidate::added_per_byte); };
    sort();
    for (size_t i = 0; i < trials_per_choice && !candidates[0].current; ++i) {
      candidates[0] = trial(candidates[0].block);
      sort();
    }
    const auto best = std::ranges::find_if(candidates, &Candidate::current);
    if (std::isinf(best->damage)) break;
    ranking.push_back(best->block);
    skipped[best->block] = true;
    saved += bytes[best->block];
    debug("without {} blocks, the damage on the ranking text is {:.4f}", ranking.size(),
          best->damage);
    damage_so_far = best->damage;
    candidates.erase(best);
    for (Candidate& candidate : candidates) candidate.current = false;
  }
  return ranking;
}

}  // namespace spillway::calibrate
