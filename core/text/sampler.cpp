#include "text/sampler.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <random>

#include "base/error.hpp"

namespace spillway {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

constexpr auto ranks_higher = [](const ScoredToken& one, const ScoredToken& other) {
  return one.score > other.score || (one.score == other.score && one.token < other.token);
};

// Nearly all logits lose to the best so far, so they are ruled out a run at a time.
constexpr size_t run_length = 32;

// False for a NaN too.
bool run_is_at_most(const float* run, float limit) {
  using Floats = float __attribute__((vector_size(16)));
  const auto at_most = [&](size_t at) {
    Floats values;
    std::memcpy(&values, run + at, sizeof values);
    return values <= limit;
  };
  auto all = at_most(0);
#pragma GCC unroll 8
  for (size_t at = 4; at < run_length; at += 4) all &= at_most(at);
  uint64_t halves[2];
  std::memcpy(halves, &all, sizeof halves);
  return (halves[0] & halves[1]) == ~uint64_t{0};
}

// SplitMix64's output function.
uint64_t mix_bits(uint64_t bits) {
  bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27U) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31U;
}

// Random bits for each token at one step of one seed, in any order.
class Noise {
 public:
  Noise(uint64_t seed, size_t generated) : state_(nth(nth(seed, 0), generated)) {}

  float gumbel(Token token) const {
    const double uniform = (static_cast<double>(nth(state_, token) >> 12U) + 0.5) * 0x1p-52;
    return static_cast<float>(-std::log(-std::log1p(-uniform)));
  }
  // No less than `gumbel`, without its logarithms.
  float bound(Token token) const {
    return static_cast<float>(std::countl_zero(nth(state_, token)) + 2) *
           std::numbers::ln2_v<float>;
  }

 private:
  static uint64_t nth(uint64_t state, uint64_t index) {
    return mix_bits(state + (index + 1) * 0x9E3779B97F4A7C15U);
  }
  uint64_t state_;
};

// A token's probability relative to the likeliest's.
float relative_odds(float logit, float highest, float temperature) {
  return std::exp((logit - highest) / temperature);
}

double total_odds(std::span<const float> logits, float highest, float temperature) {
  double total = 0;
  for (const float logit : logits) total += relative_odds(logit, highest, temperature);
  return total;
}

void require_range(std::string_view name, double value, double lowest, double highest) {
  if (value >= lowest && value <= highest) return;
  refuse("{} is {:g}, but must be from {:g} to {:g}.", name, value, lowest, highest);
}

}  // namespace

void SamplingSettings::validate() const {
  require_range("temperature", temperature, 0, 100);
  if (top_k < 0) refuse("top_k is {}, but must be positive, or 0 to keep every token.", top_k);
  require_range("top_p", top_p, 0, 1);
  require_range("min_p", min_p, 0, 1);
  require_range("repeat_penalty", repeat_penalty, 0.01F, 100);
  if (repeat_window < -1) {
    refuse("repeat_window is {}, but must be a count of tokens, or -1 for all.", repeat_window);
  }
  require_range("presence_penalty", presence_penalty, -2, 2);
  require_range("frequency_penalty", frequency_penalty, -2, 2);
  for (const auto& [token, bias] : logit_bias) require_range("logit_bias", bias, -100, 100);
}

uint64_t random_seed() { return std::random_device{}(); }

float gumbel_noise(uint64_t seed, size_t generated, Token token) {
  return Noise(seed, generated).gumbel(token);
}

void top_logits(std::span<const float> logits, size_t count, std::vector<ScoredToken>& best) {
  best.clear();
  if (count == 0) return;
  float limit = -infinity;
  const auto keep_count = [&] {
    std::ranges::nth_element(best, best.begin() + static_cast<ptrdiff_t>(count - 1), ranks_higher);
    best.resize(count);
    limit = best.back().score;
  };
  for (size_t start = 0; start < logits.size(); start += run_length) {
    const size_t end = std::min(start + run_length, logits.size());
    if (end - start == run_length && run_is_at_most(&logits[start], limit)) continue;
    for (size_t token = start; token < end; ++token) {
      const float logit = logits[token];
      if (logit <= limit) continue;
      if (!std::isfinite(logit)) {
        fail("the model gave token {} the logit {}. Its file may be damaged: download it again.",
             token, logit);
      }
      best.push_back({static_cast<Token>(token), logit});
    }
    if (best.size() >= 2 * count) keep_count();
  }
  if (best.empty()) fail("the model gave no token a finite logit. Its file may be damaged.");
  if (best.size() > count) keep_count();
  std::ranges::sort(best, ranks_higher);
}

Logprobs logprobs(std::span<const float> logits, Token chosen, size_t top_count) {
  Logprobs result;
  top_logits(logits, std::max<size_t>(top_count, 1), result.top);
  const float highest = result.top.front().score;
  const auto log_total = static_cast<float>(std::log(total_odds(logits, highest, 1)));
  if (top_count == 0) result.top.clear();
  for (ScoredToken& entry : result.top) entry.score = entry.score - highest - log_total;
  result.chosen = logits[chosen] - highest - log_total;
  return result;
}

Sampler::Sampler(SamplingSettings settings) : settings_(std::move(settings)) {
  settings_.validate();
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history,
                      size_t generated) {
  logits = penalise(logits, history, generated);
  const bool greedy = settings_.temperature == 0;
  const bool truncated = !greedy && (settings_.top_k > 0 || settings_.top_p < 1);
  if (truncated) {
    truncate(logits);
  } else {
    top_logits(logits, 1, candidates_);
  }
  const Token likeliest = candidates_.front().token;
  const float highest = candidates_.front().score;
  if (greedy) return likeliest;

  const Noise noise(settings_.seed, generated);
  const float lowest = std::log(settings_.min_p);
  ScoredToken winner{likeliest, noise.gumbel(likeliest)};
  const auto compete = [&](Token token, float logit) {
    const float scaled = (logit - highest) / settings_.temperature;
    if (scaled < lowest || scaled + noise.bound(token) <= winner.score) return;
    const float score = scaled + noise.gumbel(token);
    if (score > winner.score) winner = {token, score};
  };
  if (truncated) {
    for (const auto [token, logit] : candidates_) compete(token, logit);
  } else {
    for (Token token = 0; token < std::ssize(logits); ++token) compete(token, logits[token]);
  }
  return winner.token;
}

void Sampler::truncate(std::span<const float> logits) {
  const auto odds = [this](const ScoredToken& candidate) {
    return relative_odds(candidate.score, candidates_.front().score, settings_.temperature);
  };
  // Keeps the fewest candidates that reach top-p of `total`, or says that all fall short.
  const auto keep_nucleus = [&](double total) {
    double sum = 0;
    for (size_t kept = 0; kept < candidates_.size();) {
      sum += odds(candidates_[kept++]);
      if (sum < settings_.top_p * total) continue;
      candidates_.resize(kept);
      return true;
    }
    return false;
  };

  size_t count = settings_.top_k > 0 ? settings_.top_k : 64;
  top_logits(logits, count, candidates_);
  if (settings_.top_p == 1) return;
  if (settings_.top_k > 0) {
    double total = 0;
    for (const ScoredToken& candidate : candidates_) total += odds(candidate);
    keep_nucleus(total);
    return;
  }
  const double total = total_odds(logits, candidates_.front().score, settings_.temperature);
  while (!keep_nucleus(total) && count < logits.size())
    top_logits(logits, count *= 16, candidates_);
}

std::span<const float> Sampler::penalise(std::span<const float> logits,
                                         std::span<const Token> history, size_t generated) {
  const bool repeats = settings_.repeat_penalty != 1;
  const bool counts = settings_.presence_penalty != 0 || settings_.frequency_penalty != 0;
  if (!repeats && !counts && settings_.logit_bias.empty() && settings_.suppressed.empty()) {
    return logits;
  }

  penalised_.assign(logits.begin(), logits.end());
  for (const Token token : settings_.suppressed) penalised_.at(token) = -infinity;
  const auto for_each_recent = [&](size_t window, auto&& penalty) {
    const auto recent = history.last(std::min(window, history.size()));
    recent_.assign(recent.begin(), recent.end());
    std::ranges::sort(recent_);
    for (auto first = recent_.begin(); first != recent_.end();) {
      const auto last = std::upper_bound(first, recent_.end(), *first);
      penalty(penalised_.at(*first), static_cast<float>(last - first));
      first = last;
    }
  };
  for (const auto& [token, bias] : settings_.logit_bias) {
    if (static_cast<size_t>(token) >= logits.size()) {
      refuse("logit_bias names token {}, but the model has {} tokens.", token, logits.size());
    }
    penalised_[token] += bias;
  }
  if (repeats) {
    const float factor = settings_.repeat_penalty;
    for_each_recent(
        settings_.repeat_window < 0 ? history.size() : settings_.repeat_window,
        [factor](float& logit, float) { logit = logit > 0 ? logit / factor : logit * factor; });
  }
  if (counts) {
    for_each_recent(generated, [this](float& logit, float times) {
      logit -= settings_.presence_penalty + times * settings_.frequency_penalty;
    });
  }
  return penalised_;
}

}  // namespace spillway
