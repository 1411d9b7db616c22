// What the whole model predicts for a text, and how far another prediction is from that.
#pragma once

#include <span>
#include <vector>

#include "text/sampler.hpp"

namespace spillway::calibrate {

// Means over the scored positions.
struct Quality {
  double perplexity = 0;
  double kl_divergence = 0;  // from the whole model, in nats
  double top_agreement = 0;

  bool finite() const;
};

// One position. Whole vocabularies would take gigabytes, so all but the likeliest tokens count as
// one, which can only lower a divergence.
class Expectation {
 public:
  static constexpr size_t most_tokens = 1024;

  explicit Expectation(std::span<const float> logits);

  Token likeliest() const { return top_[0].token; }
  // `log_total` is that of the same logits.
  double divergence(std::span<const float> logits, double log_total) const;

 private:
  std::vector<ScoredToken> top_;
  double log_total_;
};

// The logarithm of the sum of their exponentials.
double log_total_of(std::span<const float> logits);

class QualityMeter {
 public:
  void add(const Expectation& expected, std::span<const float> logits, Token next);
  size_t count() const { return count_; }
  Quality quality() const;

 private:
  size_t count_ = 0;
  size_t agreed_ = 0;
  double surprise_ = 0;
  double divergence_ = 0;
};

}  // namespace spillway::calibrate
