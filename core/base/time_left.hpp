#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

namespace spillway {

// "45 s", "12 min" or "3 h 05 min".
std::string rough_duration(double seconds);

// The speed of some work over its last seconds. A download that resumes begins with a burst, and a
// network's speed drifts, so the average since the start would mislead.
class RecentRate {
 public:
  void add(double seconds, uint64_t done);

  // Both are empty at first, and while nothing moves.
  std::optional<double> per_second() const;
  std::optional<double> seconds_left(uint64_t total) const;

 private:
  struct Sample {
    double seconds;
    uint64_t done;
  };
  std::deque<Sample> samples_;
};

}  // namespace spillway
