#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace spillway {

// Of this rank's share. Tokens and seconds are this run's.
struct BatchProgress {
  uint64_t lines = 0;
  uint64_t lines_done = 0;  // errors and earlier runs included
  uint64_t answered = 0;    // in this run
  uint64_t answered_tokens = 0;
  uint64_t running = 0;
  uint64_t running_tokens = 0;
  double running_limit = 0;  // the most tokens that the running lines may reach together
  double seconds = 0;

  // Hundreds of lines end together, so the estimate goes by tokens.
  std::optional<double> seconds_left() const;
  // "120 of 800 lines, 95.2 tok/s, about 1 h 05 min left"
  std::string text() const;
};

// On a terminal, one line that is rewritten; elsewhere, a line now and then.
class ProgressDisplay {
 public:
  // A label, which names the rank, means that the terminal is shared.
  explicit ProgressDisplay(std::string label);

  void update(const BatchProgress& progress);
  // Call it before writing anything else.
  void clear();

 private:
  std::string label_;
  bool in_place_;
  bool showing_ = false;
  double next_seconds_ = 1;
};

}  // namespace spillway
