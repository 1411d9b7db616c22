#include "grammar/parser.hpp"

#include <algorithm>

namespace spillway::grammar {
namespace {

using Op = Instruction::Kind;

constexpr uint32_t outermost = 0;
// Marks a context that has no number yet, as the index of a call at the current place.
constexpr uint32_t provisional = 1U << 31U;
constexpr size_t entry_overhead_bytes = 80;

uint64_t item_of(uint32_t instruction, uint32_t context) {
  return uint64_t{instruction} << 32U | context;
}
uint32_t context_of(uint64_t item) { return static_cast<uint32_t>(item); }
uint64_t with_context(uint64_t item, uint32_t context) { return item_of(item >> 32U, context); }

void number_contexts(std::vector<uint64_t>& items, uint32_t first_context) {
  for (uint64_t& item : items) {
    if ((item & provisional) != 0) item = item - provisional + first_context;
  }
}

template <class Value>
void sort_unique(std::vector<Value>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

size_t Parser::ItemsHash::operator()(const Items& items) const {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)});
}

Parser::Parser(const Program& program)
    : program_(program), contexts_(1), first_visits_(program.code.size()) {
  intern({}, false);  // rejected
}

Parser::State Parser::start() { return state_from({item_of(program_.start, outermost)}); }

Parser::State Parser::adopt(const Parser& other, State state) {
  std::unordered_map<uint32_t, uint32_t> ours = {{outermost, outermost}};
  std::vector<uint32_t> pending;
  const auto translated = [&](Items items) {
    count_memory(entry_overhead_bytes + items.size() * sizeof(Item));
    for (Item& item : items) {
      const auto [entry, added] = ours.try_emplace(context_of(item), contexts_.size());
      if (added) {
        contexts_.emplace_back();
        pending.push_back(entry->first);
      }
      item = with_context(item, entry->second);
    }
    return items;
  };
  Items items = translated(*other.states_[state].items);
  while (!pending.empty()) {
    const uint32_t theirs = pending.back();
    pending.pop_back();
    Items returns = translated(other.contexts_[theirs]);
    contexts_[ours.at(theirs)] = std::move(returns);
  }
  return intern(std::move(items), other.can_end(state));
}

Parser::State Parser::find_transition(State state, uint8_t byte) {
  // The neighbouring bytes that the same items read get the same answer.
  int first = 0;
  int last = 255;
  Items seeds;
  budget_.spend(states_[state].items->size() / 4);
  for (const Item item : *states_[state].items) {
    const Instruction& reader = instruction_of(item);
    if (reader.kind != Op::bytes) continue;
    if (reader.last < byte) {
      first = std::max(first, reader.last + 1);
    } else if (reader.first > byte) {
      last = std::min(last, reader.first - 1);
    } else {
      first = std::max<int>(first, reader.first);
      last = std::min<int>(last, reader.last);
      seeds.push_back(item_of(reader.next, context_of(item)));
    }
  }
  const State next = state_from(std::move(seeds));
  std::fill_n(&transitions_[size_t{state} * 256 + first], last - first + 1, next);
  return next;
}

Parser::State Parser::after_named_token(State state, Token token) {
  Items seeds;
  for (const Item item : *states_[state].items) {
    const Instruction& reader = instruction_of(item);
    if (reader.kind == Op::token && static_cast<Token>(reader.operand) == token) {
      seeds.push_back(item_of(reader.next, context_of(item)));
    }
  }
  return state_from(std::move(seeds));
}

Parser::State Parser::either(State one, State other) {
  if (one == rejected || other == rejected) return one == rejected ? other : one;
  Items items = *states_[one].items;
  items.insert(items.end(), states_[other].items->begin(), states_[other].items->end());
  return intern(std::move(items), can_end(one) || can_end(other));
}

std::vector<Token> Parser::named_tokens(State state) const {
  std::vector<Token> tokens;
  for (const Item item : *states_[state].items) {
    const Instruction& reader = instruction_of(item);
    if (reader.kind == Op::token) tokens.push_back(static_cast<Token>(reader.operand));
  }
  sort_unique(tokens);
  return tokens;
}

Parser::ByteSpan Parser::next_bytes(State state) const {
  ByteSpan span;
  for (const Item item : *states_[state].items) {
    const Instruction& reader = instruction_of(item);
    if (reader.kind != Op::bytes) continue;
    span = {std::min<int>(span.first, reader.first), std::max<int>(span.last, reader.last)};
  }
  return span;
}

Parser::State Parser::state_from(Items seeds) {
  if (seeds.empty()) return rejected;
  sort_unique(seeds);
  if (const auto known = by_seeds_.find(seeds); known != by_seeds_.end()) return known->second;
  const State state = close(seeds);
  count_memory(entry_overhead_bytes + seeds.size() * sizeof(Item));
  by_seeds_.emplace(std::move(seeds), state);
  return state;
}

bool Parser::visit_once(Item item) {
  Visit& first = first_visits_[item >> 32U];
  if (first.closure != closure_) {
    first = {closure_, context_of(item)};
    return true;
  }
  if (first.context == context_of(item)) return false;
  budget_.spend(2);
  return further_visits_.insert(item).second;
}

// Earley's prediction and completion.
Parser::State Parser::close(Items pending) {
  ++closure_;
  if (!further_visits_.empty()) further_visits_ = std::unordered_set<Item>();
  Items readers;
  bool may_end = false;
  std::vector<Call> calls;
  std::unordered_map<uint32_t, uint32_t> call_of_rule;
  while (!pending.empty()) {
    const Item item = pending.back();
    pending.pop_back();
    const Instruction& instruction = instruction_of(item);
    budget_.spend(1);
    if (instruction.kind == Op::dead || !visit_once(item)) continue;
    const uint32_t context = context_of(item);
    const Item next = item_of(instruction.next, context);
    if (instruction.kind == Op::fork) {
      pending.push_back(next);
      pending.push_back(item_of(instruction.operand, context));
    } else if (instruction.kind == Op::call) {
      const auto [entry, added] = call_of_rule.try_emplace(instruction.operand, calls.size());
      if (added) {
        calls.emplace_back();
        pending.push_back(item_of(instruction.operand, provisional | entry->second));
      }
      calls[entry->second].returns.push_back(next);
      if (calls[entry->second].matched_empty) pending.push_back(next);
    } else if (instruction.kind == Op::finish) {
      Call* call = (context & provisional) != 0 ? &calls[context - provisional] : nullptr;
      if (call != nullptr) call->matched_empty = true;
      const Items& returns = call != nullptr ? call->returns : contexts_[context];
      pending.insert(pending.end(), returns.begin(), returns.end());
      may_end = may_end || context == outermost;
    } else {
      readers.push_back(item);
    }
  }
  if (!calls.empty()) number_contexts(readers, intern_calls(calls));
  return intern(std::move(readers), may_end);
}

// The calls may return into each other, so they get their contexts together. Returns the first.
uint32_t Parser::intern_calls(std::vector<Call>& calls) {
  Items key;
  for (Call& call : calls) {
    sort_unique(call.returns);
    key.push_back(call.returns.size());
    key.insert(key.end(), call.returns.begin(), call.returns.end());
  }
  if (const auto known = first_contexts_.find(key); known != first_contexts_.end()) {
    return known->second;
  }
  count_memory(entry_overhead_bytes * calls.size() + 2 * key.size() * sizeof(Item));
  const auto first_context = static_cast<uint32_t>(contexts_.size());
  for (Call& call : calls) {
    number_contexts(call.returns, first_context);
    contexts_.push_back(std::move(call.returns));
  }
  first_contexts_.emplace(std::move(key), first_context);
  return first_context;
}

Parser::State Parser::intern(Items items, bool may_end) {
  sort_unique(items);
  ItemsMap<State>& numbers = by_items_[may_end ? 1 : 0];
  if (const auto known = numbers.find(items); known != numbers.end()) return known->second;
  count_memory(entry_overhead_bytes + items.capacity() * sizeof(Item) + 256 * sizeof(State));
  transitions_.resize((states_.size() + 1) * 256, unknown);
  const auto entry = numbers.emplace(std::move(items), states_.size()).first;
  states_.push_back({&entry->first, may_end});
  return entry->second;
}

void Parser::count_memory(size_t bytes) {
  budget_.spend(bytes / 4);
  memory_bytes_ += bytes;
}

}  // namespace spillway::grammar
