#include "speculate/draft_tuner.hpp"

#include <algorithm>
#include <bit>

namespace spillway {

namespace {

constexpr uint32_t rounds_on_trial = 4;
constexpr uint32_t shortest_rest = 16;
constexpr uint32_t longest_rest = 256;
// Changing the size of a pass has costs that no forecast shows, so a gain must be clear.
constexpr double least_gain = 1.05;
// Up to here each token brings experts of its own, so every size is priced.
constexpr uint64_t exact_tokens = 8;

size_t size_class(uint64_t tokens) { return std::bit_width(tokens - 1); }

}  // namespace

double DraftTuner::pass_seconds(uint64_t tokens) const {
  const double ratio = ratios_[size_class(tokens)];
  const uint64_t rounded = tokens <= exact_tokens ? tokens : std::bit_ceil(tokens);
  return forecast_(rounded) * (ratio > 0 ? ratio : last_ratio_);
}

void DraftTuner::record_pass(uint64_t tokens, double seconds) {
  double& ratio = ratios_[size_class(tokens)];
  const double expected = ratio > 0 ? ratio : last_ratio_;
  const double measured = expected * seconds / pass_seconds(tokens);
  // A pass is often slow by accident, and never fast by accident.
  ratio = ratio == 0 || measured < ratio ? measured : 0.7 * ratio + 0.3 * measured;
  last_ratio_ = ratio;
  // What one slow pass said about a size fades, so that the size is tried again.
  for (double& other : ratios_) {
    if (other > last_ratio_) other += (last_ratio_ - other) / 200;
  }
}

DraftTuner::Choice DraftTuner::choose(std::span<const float> scores, uint64_t plain_tokens,
                                      uint64_t sequences, double draft_seconds) const {
  auto kept = static_cast<double>(sequences);
  Choice best{0, kept / (draft_seconds + pass_seconds(plain_tokens))};
  const double plain = best.tokens_per_second;
  for (size_t nodes = 1; nodes <= scores.size(); ++nodes) {
    kept += scores[nodes - 1];
    const uint64_t tokens = plain_tokens + nodes;
    if (tokens > exact_tokens && !std::has_single_bit(tokens) && nodes < scores.size()) continue;
    const double speed = kept / (draft_seconds + pass_seconds(tokens));
    if (speed > std::max(best.tokens_per_second, plain * least_gain)) best = {nodes, speed};
  }
  return best;
}

bool DraftTuner::use_model() {
  if (resting_ == 0) return true;
  --resting_;
  return false;
}

bool DraftTuner::model_keeps_losing() const {
  return resting_ > shortest_rest && resting_ == last_rest_;
}

void DraftTuner::record_model_round(double seconds_saved) {
  credit_ = 0.9 * credit_ + seconds_saved;
  if (++trial_rounds_ < rounds_on_trial) return;
  if (credit_ >= 0) {
    last_rest_ = 0;
    return;
  }
  resting_ = last_rest_ = std::clamp(2 * last_rest_, shortest_rest, longest_rest);
  credit_ = 0;
  trial_rounds_ = 0;
}

}  // namespace spillway
