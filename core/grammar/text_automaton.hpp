#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "grammar/budget.hpp"
#include "grammar/char_set.hpp"
#include "grammar/grammar.hpp"

namespace spillway::grammar {

// A deterministic finite automaton over characters. Unlike grammars, these can be intersected, as a
// string's pattern, format and length must be.
class TextAutomaton {
 public:
  static constexpr size_t most_states = 100'000;

  // Of a grammar without rules, graphs and tokens.
  static TextAutomaton of(const Grammar& regular, Budget& budget);
  static TextAutomaton without(std::string_view delimiter, Budget& budget);

  // A state for each key that `start` leads to. `expand(key, edge)` calls `edge(range, next_key)`
  // in ascending order of characters, and returns whether the text may end at `key`.
  template <class Key, class Expand>
  static TextAutomaton explore(Key start, Budget& budget, const Expand& expand);

  TextAutomaton intersection(const TextAutomaton& other, Budget& budget) const;
  TextAutomaton complement(Budget& budget) const;
  TextAutomaton with_length(size_t least, size_t most, Budget& budget) const;

  bool matches(std::string_view text) const;
  bool matches_nothing() const;

  // `spell` says how one of a set of characters is written.
  Grammar spelled(const std::function<Grammar(const CharSet&)>& spell) const;

 private:
  struct Edge {
    Range range;
    uint32_t target;
  };
  struct State {
    std::vector<Edge> edges;
    bool accepts = false;
  };

  std::vector<State> states_;  // the start first, and all are reachable
};

template <class Key, class Expand>
TextAutomaton TextAutomaton::explore(Key start, Budget& budget, const Expand& expand) {
  constexpr size_t steps_per_edge = 10;
  std::map<Key, uint32_t> numbers = {{std::move(start), 0}};
  std::vector<const Key*> keys = {&numbers.begin()->first};
  TextAutomaton result;
  while (result.states_.size() < keys.size()) {
    if (keys.size() > most_states) {
      refuse("a pattern, with any bounds on its length, is past the limit of {} states.",
             most_states);
    }
    State state;
    state.accepts = expand(*keys[result.states_.size()], [&](Range range, Key next) {
      budget.spend(steps_per_edge);
      const auto [entry, added] = numbers.try_emplace(std::move(next), keys.size());
      if (added) keys.push_back(&entry->first);
      state.edges.push_back({range, entry->second});
    });
    result.states_.push_back(std::move(state));
  }
  return result;
}

}  // namespace spillway::grammar
