#include "text/jinja/limits.hpp"

#include "base/error.hpp"

namespace spillway::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

constexpr size_t malloc_overhead = 24;

}  // namespace

Budget::Budget() { current_budget = this; }
Budget::~Budget() { current_budget = nullptr; }

void Budget::spend(size_t steps) {
  if (current_budget != nullptr && (current_budget->spent_ += steps) > max_steps) {
    refuse("it takes more than {} steps", max_steps);
  }
}

void Budget::hold(size_t bytes) {
  if (current_budget == nullptr) return;
  current_budget->held_ += static_cast<ptrdiff_t>(bytes + malloc_overhead);
  if (current_budget->held_ > max_held_bytes) {
    refuse("it needs more than {} MiB of memory", max_held_bytes >> 20U);
  }
}

void Budget::release(size_t bytes) {
  if (current_budget == nullptr) return;
  current_budget->held_ -= static_cast<ptrdiff_t>(bytes + malloc_overhead);
}

void check_depth(size_t depth) {
  if (depth > max_depth) refuse("it nests more than {} levels deep", max_depth);
}

}  // namespace spillway::jinja
