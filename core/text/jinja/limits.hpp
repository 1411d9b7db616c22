// A template comes with a model's file, so it is not trusted to end or to stay small.
#pragma once

#include <cstddef>

namespace spillway::jinja {

inline constexpr size_t max_source_bytes = size_t{1} << 20U;
inline constexpr size_t max_text_bytes = size_t{32} << 20U;
inline constexpr size_t max_steps = 20'000'000;
// Of expressions, statements, calls and values.
inline constexpr size_t max_depth = 256;

// Bounds the work, and with it the memory, of this thread's values for as long as it lives.
class StepBudget {
 public:
  StepBudget();
  StepBudget(const StepBudget&) = delete;
  StepBudget& operator=(const StepBudget&) = delete;
  ~StepBudget();

  // A step is one operation, one element, or 16 bytes that are copied or searched.
  static void spend(size_t steps);
  static void spend_on_bytes(size_t bytes) { spend(1 + bytes / 16); }

 private:
  size_t spent_ = 0;
  StepBudget* outer_;
};

void check_depth(size_t depth);

// One more level of recursion.
class Descent {
 public:
  explicit Descent(size_t& depth) : depth_(depth) { check_depth(++depth_); }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  size_t& depth_;
};

}  // namespace spillway::jinja
