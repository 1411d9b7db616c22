// Decides how much drafting pays, from the times and the hits so far.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>

namespace spillway {

class DraftTuner {
 public:
  // `forecast` gives the seconds of a pass of so many tokens. Measured passes correct it.
  explicit DraftTuner(std::function<double(uint64_t)> forecast) : forecast_(std::move(forecast)) {}

  double pass_seconds(uint64_t tokens) const;
  void record_pass(uint64_t tokens, double seconds);

  struct Choice {
    size_t nodes = 0;
    double tokens_per_second = 0;
  };
  // How many of the nodes to check, in a pass that carries `plain_tokens` anyway and gives
  // `sequences` tokens for sure. `scores` fall; the drafting so far took `draft_seconds`.
  Choice choose(std::span<const float> scores, uint64_t plain_tokens, uint64_t sequences,
                double draft_seconds) const;

  // Once for each round. A model that loses time rests, for longer each time.
  bool use_model();
  void record_model_round(double seconds_saved);
  // Whether the last round has ended a second trial in a row that lost time.
  bool model_keeps_losing() const;

 private:
  std::function<double(uint64_t)> forecast_;
  // Measured over forecast, for each power of two of tokens; 0 until known.
  std::array<double, 17> ratios_{};
  double last_ratio_ = 1;

  double credit_ = 0;
  uint32_t trial_rounds_ = 0;
  uint32_t resting_ = 0;
  uint32_t last_rest_ = 0;
};

}  // namespace spillway
