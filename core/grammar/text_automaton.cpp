#include "grammar/text_automaton.hpp"

#include <algorithm>
#include <utility>

#include "grammar/node.hpp"
#include "text/utf8.hpp"

namespace spillway::grammar {
namespace {

// Thompson's construction.
class Nfa {
 public:
  using Subset = std::vector<uint32_t>;
  static constexpr uint32_t final_state = 0;
  struct State {
    Kind kind = Kind::choice;  // or characters, text_start, text_end
    std::vector<Range> ranges = {};
    Subset next = {};
  };

  explicit Nfa(Budget& budget) : budget_(budget) {}

  const State& operator[](uint32_t state) const { return states_[state]; }

  // Returns the state from which `grammar` leads to `next`.
  uint32_t add(const Grammar& grammar, uint32_t next) {
    const Node& node = grammar.node();
    budget_.spend(1);
    switch (node.kind) {
      case Kind::literal:
        return add_literal(node.text, next);
      case Kind::sequence:
        for (size_t at = node.parts.size(); at-- > 0;) next = add(node.parts[at], next);
        return next;
      case Kind::choice: {
        Subset starts;
        for (const Grammar& part : node.parts) starts.push_back(add(part, next));
        return add_state({.next = std::move(starts)});
      }
      case Kind::repeat:
        return add_repeat(node, next);
      case Kind::characters:
      case Kind::text_start:
      case Kind::text_end:
        return add_state({node.kind, node.characters.ranges(), {next}});
      default:
        fail("a rule, graph or token has no place in a regular expression.");
    }
  }

  // The states that wait for a character or for the end, and the final one.
  Subset closure(Subset pending, bool at_start, bool at_end) {
    visits_.resize(states_.size());
    ++visit_;
    Subset result;
    while (!pending.empty()) {
      const uint32_t index = pending.back();
      pending.pop_back();
      budget_.spend(2);
      if (std::exchange(visits_[index], visit_) == visit_) continue;
      const State& state = states_[index];
      if (index == final_state || state.kind == Kind::characters ||
          (state.kind == Kind::text_end && !at_end)) {
        result.push_back(index);
      } else if (state.kind != Kind::text_start || at_start) {
        pending.insert(pending.end(), state.next.begin(), state.next.end());
      }
    }
    std::ranges::sort(result);
    // Once a search has its match, other matches under way need no states of their own.
    if (any_rest_ != final_state && std::ranges::binary_search(result, any_rest_)) {
      return {final_state, any_rest_};
    }
    return result;
  }

 private:
  uint32_t add_state(State state) {
    budget_.spend(40 + state.ranges.size());
    states_.push_back(std::move(state));
    return static_cast<uint32_t>(states_.size() - 1);
  }

  uint32_t add_literal(std::string_view text, uint32_t next) {
    std::u32string codes;
    for (; !text.empty(); text.remove_prefix(first_character(text).bytes)) {
      codes += first_character(text).code;
    }
    for (size_t at = codes.size(); at-- > 0;) {
      next = add_state({Kind::characters, {Range{codes[at], codes[at]}}, {next}});
    }
    return next;
  }

  uint32_t add_repeat(const Node& node, uint32_t next) {
    const Grammar& part = node.parts[0];
    uint32_t start = next;
    if (node.most == Grammar::unbounded) {
      start = add_state({});
      const uint32_t body = add(part, start);
      states_[start].next = {body, next};
      if (next == final_state && part.node().characters == CharSet::all()) any_rest_ = body;
    } else {
      for (size_t count = node.least; count < node.most; ++count) {
        start = add_state({.next = {add(part, start), next}});
      }
    }
    for (size_t count = 0; count < node.least; ++count) start = add(part, start);
    return start;
  }

  Budget& budget_;
  std::vector<State> states_ = {State()};
  uint32_t any_rest_ = final_state;  // a state from which every text matches, if there is one
  std::vector<size_t> visits_;
  size_t visit_ = 0;
};

}  // namespace

TextAutomaton TextAutomaton::of(const Grammar& regular, Budget& budget) {
  Nfa nfa(budget);
  const uint32_t start = nfa.add(regular, Nfa::final_state);
  using Key = std::pair<bool, Nfa::Subset>;  // true at the start of the text
  const auto expand = [&](const Key& key, const auto& edge) {
    // Between two cuts, all characters lead to the same states.
    std::map<char32_t, Nfa::Subset> cuts;
    for (const uint32_t state : key.second) {
      for (const Range& range : nfa[state].ranges) {
        budget.spend(4);
        cuts.try_emplace(range.first);
        cuts.try_emplace(range.last + 1);
      }
    }
    for (const uint32_t state : key.second) {
      for (const Range& range : nfa[state].ranges) {
        for (auto cut = cuts.find(range.first); cut->first <= range.last; ++cut) {
          budget.spend(1);
          cut->second.push_back(nfa[state].next[0]);
        }
      }
    }
    for (auto cut = cuts.begin(); cut != cuts.end(); ++cut) {
      if (cut->second.empty()) continue;
      edge({cut->first, std::next(cut)->first - 1},
           Key(false, nfa.closure(std::move(cut->second), false, false)));
    }
    return std::ranges::binary_search(nfa.closure(key.second, key.first, true), Nfa::final_state);
  };
  return explore(Key(true, nfa.closure({start}, true, false)), budget, expand);
}

TextAutomaton TextAutomaton::without(std::string_view delimiter, Budget& budget) {
  if (delimiter.empty()) return of(Grammar::any_text(), budget);
  const Grammar any = Grammar::any_text();
  return of(Grammar::sequence({any, Grammar::literal(delimiter), any}), budget).complement(budget);
}

TextAutomaton TextAutomaton::intersection(const TextAutomaton& other, Budget& budget) const {
  using Key = std::pair<uint32_t, uint32_t>;
  return explore(Key(0, 0), budget, [&](const Key& key, const auto& edge) {
    const State& left = states_[key.first];
    const State& right = other.states_[key.second];
    budget.spend(left.edges.size() + right.edges.size());
    auto ours = left.edges.begin();
    auto theirs = right.edges.begin();
    while (ours != left.edges.end() && theirs != right.edges.end()) {
      const Range both = {std::max(ours->range.first, theirs->range.first),
                          std::min(ours->range.last, theirs->range.last)};
      if (both.first <= both.last) edge(both, Key(ours->target, theirs->target));
      ++(ours->range.last < theirs->range.last ? ours : theirs);
    }
    return left.accepts && right.accepts;
  });
}

TextAutomaton TextAutomaton::complement(Budget& budget) const {
  const auto outside = static_cast<uint32_t>(states_.size());
  const State rejecting;
  return explore(uint32_t{0}, budget, [&](uint32_t key, const auto& edge) {
    const State& state = key == outside ? rejecting : states_[key];
    char32_t next = 0;
    for (const auto& [range, target] : state.edges) {
      if (next < range.first) edge({next, range.first - 1}, outside);
      edge(range, target);
      next = range.last + 1;
    }
    if (next <= last_character) edge({next, last_character}, outside);
    return !state.accepts;
  });
}

TextAutomaton TextAutomaton::with_length(size_t least, size_t most, Budget& budget) const {
  using Key = std::pair<size_t, uint32_t>;
  const size_t last_counted = most == Grammar::unbounded ? least : most;
  return explore(Key(0, 0), budget, [&](const Key& key, const auto& edge) {
    const State& state = states_[key.second];
    if (key.first < most) {
      for (const auto& [range, target] : state.edges) {
        edge(range, Key(std::min(key.first + 1, last_counted), target));
      }
    }
    return state.accepts && key.first >= least;
  });
}

bool TextAutomaton::matches(std::string_view text) const {
  const State* state = &states_[0];
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    const auto edge = std::ranges::lower_bound(state->edges, character.code, {},
                                               [](const Edge& each) { return each.range.last; });
    if (edge == state->edges.end() || edge->range.first > character.code) return false;
    state = &states_[edge->target];
    text.remove_prefix(character.bytes);
  }
  return state->accepts;
}

bool TextAutomaton::matches_nothing() const {
  return std::ranges::none_of(states_, &State::accepts);
}

Grammar TextAutomaton::spelled(const std::function<Grammar(const CharSet&)>& spell) const {
  GraphBuilder graph;
  std::vector<uint32_t> vertices = {GraphBuilder::start};
  while (vertices.size() < states_.size()) vertices.push_back(graph.add_vertex());
  std::map<std::vector<Range>, uint32_t> labels;
  for (size_t from = 0; from < states_.size(); ++from) {
    std::map<uint32_t, std::vector<Range>> by_target;
    for (const auto& [range, target] : states_[from].edges) by_target[target].push_back(range);
    for (const auto& [target, ranges] : by_target) {
      const auto [label, added] = labels.try_emplace(ranges);
      if (added) label->second = graph.add_label(spell(CharSet(ranges)));
      graph.add_arc(vertices[from], vertices[target], label->second);
    }
    if (states_[from].accepts) {
      graph.add_arc(vertices[from], GraphBuilder::end, GraphBuilder::empty_text);
    }
  }
  return graph.finish();
}

}  // namespace spillway::grammar
