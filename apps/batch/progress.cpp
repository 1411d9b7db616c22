#include "batch/progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "base/log.hpp"
#include "base/time_left.hpp"

namespace spillway {

std::optional<double> BatchProgress::seconds_left() const {
  const auto tokens = static_cast<double>(answered_tokens + running_tokens);
  if (tokens == 0) return std::nullopt;
  // Short answers end first. Tokens spent for each line that has ended is free of that bias.
  double tokens_per_line = answered > 0 ? tokens / answered : INFINITY;
  if (running > 0) tokens_per_line = std::min(tokens_per_line, running_limit / running);
  const double tokens_left = (lines - lines_done) * tokens_per_line - running_tokens;
  return std::max(tokens_left, 0.0) * seconds / tokens;
}

std::string BatchProgress::text() const {
  std::string line = fmt::format("{} of {} lines", lines_done, lines);
  if (const auto left = seconds_left()) {
    line += fmt::format(", {:.1f} tok/s", (answered_tokens + running_tokens) / seconds);
    if (lines_done < lines) line += fmt::format(", about {} left", rough_duration(*left));
  }
  return line;
}

ProgressDisplay::ProgressDisplay(std::string label)
    : label_(std::move(label)), in_place_(label_.empty() && isatty(STDERR_FILENO) != 0) {}

void ProgressDisplay::update(const BatchProgress& progress) {
  if (progress.seconds < next_seconds_) return;
  next_seconds_ = progress.seconds + (in_place_ ? 0.5 : std::min(progress.seconds, 30.0));
  if (in_place_) {
    std::fprintf(stderr, "\r%s\x1b[K", progress.text().c_str());
    showing_ = true;
  } else {
    inform("{}{}", label_, progress.text());
  }
}

void ProgressDisplay::clear() {
  if (std::exchange(showing_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace spillway
