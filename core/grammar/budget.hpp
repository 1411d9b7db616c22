#pragma once

#include <cstddef>
#include <string_view>

#include "base/error.hpp"

namespace spillway::grammar {

// Bounds time by counting steps, so that a busy machine refuses no more than an idle one.
class Budget {
 public:
  static constexpr size_t most_steps = 20'000'000;

  // `complaint` is a literal.
  explicit Budget(std::string_view complaint) : complaint_(complaint) {}

  void spend(size_t steps) {
    spent_ += steps;
    if (spent_ > most_steps) {
      refuse("{}: it is past the limit of {} steps. Simplify it.", complaint_, most_steps);
    }
  }
  void reset() { spent_ = 0; }

 private:
  std::string_view complaint_;
  size_t spent_ = 0;
};

}  // namespace spillway::grammar
