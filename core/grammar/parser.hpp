#pragma once

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "grammar/budget.hpp"
#include "grammar/program.hpp"

namespace spillway::grammar {

// Earley's algorithm, which takes left recursion and ambiguity in polynomial time and without
// recursing. Equal item sets, callers included, are one numbered state whose transitions are
// remembered: the parser is a DFA that is built as far as it is used. For one thread at a time.
class Parser {
 public:
  using State = uint32_t;
  static constexpr State rejected = 0;

  explicit Parser(const Program& program);  // which must outlive it

  State start();
  State ended() { return intern({}, true); }
  // The same place as `state` of another parser of the program.
  State adopt(const Parser& other, State state);

  State after_byte(State state, uint8_t byte) {
    const State known = transitions_[size_t{state} * 256 + byte];
    return known != unknown ? known : find_transition(state, byte);
  }
  State after_named_token(State state, Token token);
  State either(State one, State other);

  bool can_end(State state) const { return states_[state].can_end; }
  std::vector<Token> named_tokens(State state) const;  // those that may follow, each once
  struct ByteSpan {
    int first = 256;
    int last = -1;
    bool empty() const { return first > last; }
  };
  ByteSpan next_bytes(State state) const;  // the lowest and the highest that may follow

  // Bounds the work until the next call.
  void renew_budget() { budget_.reset(); }
  size_t memory_bytes() const { return memory_bytes_; }

 private:
  // An instruction in the high half, and in the low half the context to return to after its rule.
  using Item = uint64_t;
  using Items = std::vector<Item>;
  struct ItemsHash {
    size_t operator()(const Items& items) const;
  };
  template <class Value>
  using ItemsMap = std::unordered_map<Items, Value, ItemsHash>;
  struct StateEntry {
    const Items* items;  // those that read a byte or a token, sorted
    bool can_end;
  };
  // A rule that is called at the current place.
  struct Call {
    Items returns;
    bool matched_empty = false;
  };

  static constexpr State unknown = ~State{0};

  const Instruction& instruction_of(Item item) const { return program_.code[item >> 32U]; }
  State find_transition(State state, uint8_t byte);
  State state_from(Items seeds);
  State close(Items pending);
  bool visit_once(Item item);
  uint32_t intern_calls(std::vector<Call>& calls);
  State intern(Items items, bool may_end);
  void count_memory(size_t bytes);

  const Program& program_;
  Budget budget_{"the grammar is too ambiguous to follow"};
  size_t memory_bytes_ = 0;

  std::vector<StateEntry> states_;
  std::vector<State> transitions_;  // [state][byte]
  std::vector<Items> contexts_;     // where a rule returns to; from context 0, the text ends
  ItemsMap<State> by_items_[2];     // [can_end]
  ItemsMap<State> by_seeds_;
  ItemsMap<uint32_t> first_contexts_;  // of the calls at one place

  // Within one closure, most instructions are met in one context only.
  struct Visit {
    uint32_t closure = 0;
    uint32_t context = 0;
  };
  std::vector<Visit> first_visits_;  // [instruction]
  std::unordered_set<Item> further_visits_;
  uint32_t closure_ = 0;
};

}  // namespace spillway::grammar
