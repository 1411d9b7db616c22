#include <algorithm>

#include "conformance/policies.hpp"
#include "spillway/draft.h"

namespace spillway::conformance {

namespace {

// Goes round `period` tokens, and strays now and then, so that its continuations branch.
std::vector<int32_t> made_up_history(size_t length, size_t period) {
  std::vector<int32_t> history(length);
  for (size_t i = 0; i < length; ++i) {
    history[i] = static_cast<int32_t>(i % 23 == 22 ? i / 23 % 5 : i % period);
  }
  return history;
}

void require_valid_guesses(const Plugin& plugin, const std::vector<int32_t>& history,
                           size_t capacity) {
  constexpr spw_guess untouched{-77, -77, -77};
  std::vector<spw_guess> guesses(capacity + 64, untouched);
  size_t count = SIZE_MAX;
  plugin.call(plugin.table<spw_draft>(SPW_DRAFT_INTERFACE).propose, history.data(), history.size(),
              guesses.data(), capacity, &count);
  if (count == SIZE_MAX) fail("it did not write the number of its guesses.");
  const auto written = [&](const spw_guess& guess) { return guess.token != untouched.token; };
  if (count > capacity || std::ranges::any_of(std::span(guesses).subspan(capacity), written)) {
    fail("it gave more guesses than the {} that there is room for.", capacity);
  }
  for (int32_t i = 0; i < static_cast<int32_t>(count); ++i) {
    const auto [token, parent, probability] = guesses[i];
    if (token < 0) fail("guess {} is the token {}.", i, token);
    if (parent < -1 || parent >= i) fail("guess {} has the parent {}, no earlier one.", i, parent);
    const bool possible = probability > 0 && probability <= 1;
    if (!possible) fail("guess {} has the probability {}.", i, probability);
  }
}

void guesses_a_valid_tree(const PluginFactory& create) {
  const Plugin plugin = create();
  for (const size_t length : {1, 2, 3, 100, 20'000}) {
    require_valid_guesses(plugin, made_up_history(length, 7), 256);
  }
}

void stays_within_capacity(const PluginFactory& create) {
  const Plugin plugin = create();
  for (const size_t capacity : {0, 1, 2, 7}) {
    require_valid_guesses(plugin, made_up_history(200, 3), capacity);
  }
}

void follows_interleaved_sequences(const PluginFactory& create) {
  const Plugin plugin = create();
  for (size_t step = 1; step < 60; ++step) {
    require_valid_guesses(plugin, made_up_history(step, 1), 16);
    require_valid_guesses(plugin, made_up_history(500 + 3 * step, 400), 16);
  }
}

}  // namespace

std::span<const PolicyCase> draft_cases() {
  static constexpr PolicyCase cases[] = {
      {"GuessesAValidTree", guesses_a_valid_tree},
      {"StaysWithinItsCapacity", stays_within_capacity},
      {"FollowsInterleavedSequences", follows_interleaved_sequences},
  };
  return cases;
}

}  // namespace spillway::conformance
