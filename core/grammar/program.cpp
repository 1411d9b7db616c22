#include "grammar/program.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "grammar/budget.hpp"
#include "grammar/node.hpp"

namespace spillway::grammar {
namespace {

using Op = Instruction::Kind;

constexpr size_t most_instructions = 2'000'000;
constexpr uint32_t finish = 0;
constexpr uint32_t dead = 1;

// A call costs more than these do.
bool is_tiny(const Node& node) {
  if (node.kind == Kind::characters) {
    const std::vector<Range>& ranges = node.characters.ranges();
    return ranges.size() == 1 && ranges[0].last < 0x80;
  }
  return node.parts.empty() && node.text.size() <= 2;
}

class Compiler {
 public:
  Program run(const Grammar& root) {
    count_uses(root.node());
    const uint32_t start = emit(root, finish);
    while (!pending_.empty()) {
      const Node* rule = pending_.back();
      pending_.pop_back();
      const uint32_t body = emit_inline(*rule, finish);
      code_[entries_.at(rule)].next = body;
    }
    return {std::move(code_), start};
  }

 private:
  // What is used more than once becomes a rule, so that the program grows only with the grammar.
  void count_uses(const Node& root) {
    std::vector<const Node*> unvisited = {&root};
    const auto use = [&](const Grammar& part, size_t times) {
      budget_.spend(4);
      size_t& uses = uses_[&part.node()];
      if (uses == 0) unvisited.push_back(&part.node());
      uses += times;
    };
    while (!unvisited.empty()) {
      const Node& node = *unvisited.back();
      unvisited.pop_back();
      const bool copied = node.kind == Kind::repeat &&
                          (node.most == Grammar::unbounded ? node.least > 0 : node.most > 1);
      if (node.kind == Kind::rule) use(*node.body, 1);
      for (const Node::Arc& arc : node.arcs) use(node.parts[arc.part], 1);
      if (node.kind == Kind::graph) continue;
      for (const Grammar& part : node.parts) use(part, copied ? 2 : 1);
    }
  }

  uint32_t add(Instruction instruction) {
    if (code_.size() == most_instructions) {
      refuse("the grammar is past the limit of {} states. Simplify it.", most_instructions);
    }
    code_.push_back(instruction);
    return static_cast<uint32_t>(code_.size() - 1);
  }
  uint32_t add_bytes(char32_t first, char32_t last, uint32_t next) {
    return add({Op::bytes, static_cast<uint8_t>(first), static_cast<uint8_t>(last), next});
  }
  uint32_t add_fork(uint32_t one, uint32_t other) {
    return other == dead ? one : add({.kind = Op::fork, .next = one, .operand = other});
  }
  // A jump whose target is set later.
  uint32_t add_label() { return add({.kind = Op::fork, .next = dead, .operand = dead}); }

  uint32_t emit_call(const Node& rule, uint32_t next) {
    const auto [entry, added] = entries_.try_emplace(&rule);
    if (added) {
      entry->second = add_label();
      pending_.push_back(&rule);
    }
    // A tail call is a jump, so right recursion needs no stack.
    if (next == finish) return entry->second;
    return add({.kind = Op::call, .next = next, .operand = entry->second});
  }

  // Returns the instruction from which `grammar` leads to `next`.
  uint32_t emit(const Grammar& grammar, uint32_t next) {
    const Node& node = grammar.node();
    budget_.spend(4);
    return !is_tiny(node) && uses_[&node] > 1 ? emit_call(node, next) : emit_inline(node, next);
  }

  uint32_t emit_inline(const Node& node, uint32_t next) {
    uint32_t start = dead;
    switch (node.kind) {
      case Kind::literal:
        for (size_t at = node.text.size(); at-- > 0;) {
          const auto byte = static_cast<uint8_t>(node.text[at]);
          next = add_bytes(byte, byte, next);
        }
        return next;
      case Kind::characters:
        return emit_characters(node.characters, next);
      case Kind::token:
        return add({.kind = Op::token, .next = next, .operand = static_cast<uint32_t>(node.token)});
      case Kind::sequence:
        for (size_t at = node.parts.size(); at-- > 0;) next = emit(node.parts[at], next);
        return next;
      case Kind::choice:
        for (const Grammar& part : node.parts) start = add_fork(emit(part, next), start);
        return start;
      case Kind::repeat:
        return emit_repeat(node, next);
      case Kind::graph:
        return emit_graph(node, next);
      case Kind::rule:
        return emit_call(node.body->node(), next);
      default:
        fail("^ and $ have no place outside a regular expression.");
    }
  }

  // Characters share their last bytes, which halves the parser's states within a string.
  uint32_t emit_characters(const CharSet& characters, uint32_t next) {
    std::map<std::pair<Range, uint32_t>, uint32_t> emitted;
    uint32_t start = dead;
    for (const DigitRanges& bytes : utf8_ranges(characters)) {
      uint32_t rest = next;
      for (size_t at = bytes.size(); at-- > 0;) {
        const auto [entry, added] = emitted.try_emplace({bytes[at], rest});
        if (added) entry->second = add_bytes(bytes[at].first, bytes[at].last, rest);
        rest = entry->second;
      }
      start = add_fork(rest, start);
    }
    return start;
  }

  uint32_t emit_repeat(const Node& node, uint32_t next) {
    const Grammar& part = node.parts[0];
    uint32_t start = next;
    if (node.most == Grammar::unbounded) {
      start = add_label();
      const uint32_t body = emit(part, start);
      code_[start] = {.kind = Op::fork, .next = body, .operand = next};
    } else {
      for (size_t count = node.least; count < node.most; ++count) {
        start = add_fork(emit(part, start), next);
      }
    }
    for (size_t count = 0; count < node.least; ++count) start = emit(part, start);
    return start;
  }

  uint32_t emit_graph(const Node& node, uint32_t next) {
    std::vector<uint32_t> vertices = {add_label(), next};
    for (const Node::Arc& arc : node.arcs) {
      while (vertices.size() <= std::max(arc.from, arc.to)) vertices.push_back(add_label());
      const uint32_t path = emit(node.parts[arc.part], vertices[arc.to]);
      const uint32_t paths = add_fork(path, code_[vertices[arc.from]].next);
      code_[vertices[arc.from]].next = paths;
    }
    return vertices[GraphBuilder::start];
  }

  Budget budget_{"the grammar takes too long to compile"};
  std::vector<Instruction> code_ = {{.kind = Op::finish}, {.kind = Op::dead}};
  std::unordered_map<const Node*, size_t> uses_;
  std::unordered_map<const Node*, uint32_t> entries_;  // of the rules
  std::vector<const Node*> pending_;
};

// Kills the instructions from which no text leads to the end of their rule.
void remove_dead_ends(std::vector<Instruction>& code) {
  const auto for_each_edge = [&code](const auto& visit) {
    for (uint32_t at = dead + 1; at < code.size(); ++at) {
      visit(at, code[at].next);
      if (code[at].kind == Op::fork || code[at].kind == Op::call) visit(at, code[at].operand);
    }
  };
  // The predecessors of instruction i are sources[starts[i]] up to sources[starts[i + 1]].
  std::vector<uint32_t> starts(code.size() + 1);
  for_each_edge([&](uint32_t /*from*/, uint32_t to) { ++starts[to]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint32_t> sources(starts.back());
  for_each_edge([&](uint32_t from, uint32_t to) { sources[--starts[to]] = from; });

  std::vector<bool> alive(code.size());
  alive[finish] = true;
  for (std::vector<uint32_t> pending = {finish}; !pending.empty();) {
    const uint32_t to = pending.back();
    pending.pop_back();
    for (uint32_t edge = starts[to]; edge < starts[to + 1]; ++edge) {
      const uint32_t from = sources[edge];
      const Instruction& source = code[from];
      if (alive[from]) continue;
      if (source.kind == Op::call && !(alive[source.next] && alive[source.operand])) continue;
      alive[from] = true;
      pending.push_back(from);
    }
  }
  for (size_t at = 0; at < code.size(); ++at) {
    if (!alive[at]) code[at].kind = Op::dead;
  }
}

}  // namespace

Program compile(const Grammar& grammar) {
  Program program = Compiler().run(grammar);
  remove_dead_ends(program.code);
  if (program.code[program.start].kind == Op::dead) {
    refuse("no text can match the grammar or schema: it contradicts itself or never ends.");
  }
  return program;
}

}  // namespace spillway::grammar
