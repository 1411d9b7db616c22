#include "text/jinja/limits.hpp"

#include <utility>

#include "host/error.hpp"

namespace spillway::jinja {
namespace {

thread_local StepBudget* current_budget = nullptr;

}  // namespace

StepBudget::StepBudget() : outer_(std::exchange(current_budget, this)) {}
StepBudget::~StepBudget() { current_budget = outer_; }

void StepBudget::spend(size_t steps) {
  if (current_budget != nullptr && (current_budget->spent_ += steps) > max_steps) {
    refuse("it takes more than {} steps", max_steps);
  }
}

void check_depth(size_t depth) {
  if (depth > max_depth) refuse("it nests more than {} levels deep", max_depth);
}

}  // namespace spillway::jinja
