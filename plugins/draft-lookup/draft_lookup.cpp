// Guesses that the text goes on as it did where its last tokens appeared before.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <queue>

#include "spillway/draft.h"
#include "spillway/plugin.hpp"

namespace {

// A longer match says no more.
constexpr size_t longest_match = 24;
constexpr size_t most_matches = 64;
constexpr float faintest_path = 0.003F;

// An earlier place that ends with the same `length` tokens, and goes on at `next`.
struct Match {
  size_t next = 0;
  size_t length = 0;
  size_t first = next;
};

// One token in common is right about one time in five, and eight tokens nine times in ten.
float confidence(size_t length) {
  const auto tokens = static_cast<float>(std::min(length, longest_match));
  return 1 - 0.8F / std::pow(tokens, 1.1F);
}

// The longest, and of those the latest.
std::vector<Match> find_matches(std::span<const int32_t> history, size_t shortest) {
  std::vector<Match> matches;
  const size_t end = history.size();
  for (size_t next = 1; next < end; ++next) {
    size_t length = 0;
    while (length < std::min(next, longest_match) &&
           history[next - 1 - length] == history[end - 1 - length]) {
      ++length;
    }
    if (length >= shortest) matches.push_back({next, length});
  }
  const auto kept = matches.begin() + std::min<ptrdiff_t>(std::ssize(matches), most_matches);
  std::ranges::partial_sort(matches, kept, std::greater(),
                            [](const Match& match) { return std::pair(match.length, match.next); });
  matches.erase(kept, matches.end());
  return matches;
}

struct Candidate {
  float path_probability = 0;
  spw_guess guess{};
  std::vector<Match> matches;  // that agree with the path so far

  bool operator<(const Candidate& other) const { return path_probability < other.path_probability; }
};

class DraftLookup {
 public:
  DraftLookup(spw::Host /*host*/, const spw::Options& options)
      : shortest_(options.integer("shortest_match")) {
    if (shortest_ < 1 || shortest_ > longest_match) {
      throw spw::Failure(SPW_BAD_INPUT, "draft-lookup's shortest_match must be from 1 to " +
                                            std::to_string(longest_match) + ".");
    }
  }

  size_t propose(std::span<const int32_t> history, std::span<spw_guess> guesses) const {
    std::priority_queue<Candidate> candidates;
    add_children(history, {1, {}, find_matches(history, shortest_)}, -1, candidates);
    size_t count = 0;
    for (; count < guesses.size() && !candidates.empty(); ++count) {
      const Candidate best = candidates.top();
      candidates.pop();
      guesses[count] = best.guess;
      add_children(history, best, static_cast<int32_t>(count), candidates);
    }
    return count;
  }

 private:
  static void add_children(std::span<const int32_t> history, const Candidate& parent, int32_t index,
                           std::priority_queue<Candidate>& candidates) {
    const auto weight = [](const Match& match) { return 1 / (1 - confidence(match.length)); };
    std::map<int32_t, std::vector<Match>> by_token;
    float total = 0;
    for (const Match& match : parent.matches) {
      total += weight(match) * weight(match);
      by_token[history[match.next]].push_back(match);
    }
    for (auto& [token, matches] : by_token) {
      float share = 0;
      for (const Match& match : matches) share += weight(match) * weight(match) / total;
      const float probability = std::min(share, 1.F) * confidence(matches[0].length);
      if (parent.path_probability * probability < faintest_path) continue;
      for (Match& match : matches) {
        ++match.length;
        // A match that runs into the end of the history is a loop, and goes round again.
        if (++match.next == history.size()) match.next = match.first;
      }
      candidates.push(
          {parent.path_probability * probability, {token, index, probability}, std::move(matches)});
    }
  }

  size_t shortest_;
};

constexpr spw_draft draft_table{
    sizeof(spw_draft), [](void* self, const int32_t* history, size_t length, spw_guess* guesses,
                          size_t capacity, size_t* count, spw_error* error) {
      return spw::guard(error, [&] {
        *count = static_cast<DraftLookup*>(self)->propose({history, length}, {guesses, capacity});
      });
    }};

constexpr std::array lookup_options{spw_option{"shortest_match", SPW_OPTION_INTEGER, "1",
                                               "The fewest tokens that must have appeared before"}};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<DraftLookup>(
      "draft-lookup", "Drafts from repetitions in the prompt and the output", lookup_options,
      [](const char* id) -> const void* {
        return std::strcmp(id, SPW_DRAFT_INTERFACE) == 0 ? &draft_table : nullptr;
      });
  return &plugin;
}
