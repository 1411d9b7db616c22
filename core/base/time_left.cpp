#include "base/time_left.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/units.hpp"

namespace spillway {

std::string rough_duration(double seconds) {
  const auto whole = static_cast<uint64_t>(std::ceil(seconds));
  if (whole < 100) return fmt::format("{} s", whole);
  const uint64_t minutes = (whole + 30) / 60;
  return minutes < 60 ? fmt::format("{} min", minutes)
                      : fmt::format("{} h {:02} min", minutes / 60, minutes % 60);
}

void RecentRate::add(double seconds, uint64_t done) {
  constexpr double remembered_seconds = 15;
  samples_.push_back({seconds, done});
  while (samples_.size() > 2 && seconds - samples_[1].seconds >= remembered_seconds) {
    samples_.pop_front();
  }
}

std::optional<double> RecentRate::per_second() const {
  if (samples_.empty()) return std::nullopt;
  const double seconds = samples_.back().seconds - samples_.front().seconds;
  const uint64_t done = less(samples_.back().done, samples_.front().done);
  if (seconds < 0.5 || done == 0) return std::nullopt;
  return static_cast<double>(done) / seconds;
}

std::optional<double> RecentRate::seconds_left(uint64_t total) const {
  const std::optional<double> rate = per_second();
  if (!rate) return std::nullopt;
  return static_cast<double>(less(total, samples_.back().done)) / *rate;
}

}  // namespace spillway
