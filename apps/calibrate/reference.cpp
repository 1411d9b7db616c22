#include "calibrate/reference.hpp"

#include <algorithm>
#include <cmath>

namespace spillway::calibrate {

namespace {

// What rounding leaves of a sum of probabilities. A smaller remainder means nothing.
constexpr double least_remainder = 1e-6;

}  // namespace

bool Quality::finite() const { return std::isfinite(perplexity) && std::isfinite(kl_divergence); }

double log_total_of(std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return largest + std::log(total);
}

Expectation::Expectation(std::span<const float> logits) : log_total_(log_total_of(logits)) {
  top_logits(logits, most_tokens, top_);
  top_.shrink_to_fit();
}

double Expectation::divergence(std::span<const float> logits, double log_total) const {
  double sum = 0;
  double expected_rest = 1;
  double rest = 1;
  for (const auto& [token, logit] : top_) {
    const double expected = logit - log_total_;
    const double given = logits[token] - log_total;
    sum += std::exp(expected) * (expected - given);
    expected_rest -= std::exp(expected);
    rest -= std::exp(given);
  }
  if (expected_rest > least_remainder) {
    sum += expected_rest * std::log(expected_rest / std::max(rest, least_remainder));
  }
  return std::max(sum, 0.0);
}

void QualityMeter::add(const Expectation& expected, std::span<const float> logits, Token next) {
  const double log_total = log_total_of(logits);
  ++count_;
  agreed_ += std::ranges::max_element(logits) - logits.begin() == expected.likeliest() ? 1 : 0;
  surprise_ += log_total - logits[next];
  divergence_ += expected.divergence(logits, log_total);
}

Quality QualityMeter::quality() const {
  const auto count = static_cast<double>(count_);
  return {std::exp(surprise_ / count), divergence_ / count, static_cast<double>(agreed_) / count};
}

}  // namespace spillway::calibrate
