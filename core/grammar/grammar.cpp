#include "grammar/grammar.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "grammar/node.hpp"
#include "grammar/text_automaton.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

using grammar::Kind;

// Compiling and destroying recurse this deep.
constexpr size_t most_depth = 512;
// A repeat compiles to a state for each count, so a longer one counts in blocks.
constexpr size_t most_plain_count = 1024;
constexpr size_t block_count = 256;

// From none to `most` times, in only one way for each count.
Grammar up_to(const Grammar& part, const Grammar& block, size_t most) {
  if (most <= most_plain_count || most == Grammar::unbounded) return Grammar::repeat(part, 0, most);
  const size_t blocks = most / block_count;
  return Grammar::choice({Grammar::sequence({Grammar::repeat(block, 0, blocks - 1),
                                             Grammar::repeat(part, 0, block_count - 1)}),
                          Grammar::sequence({Grammar::repeat(block, blocks, blocks),
                                             Grammar::repeat(part, 0, most % block_count)})});
}

}  // namespace

Grammar::Grammar() : Grammar(Node()) {}

Grammar::Grammar(Node node) {
  for (const Grammar& part : node.parts) node.depth = std::max(node.depth, part.node().depth + 1);
  if (node.depth > most_depth) refuse("the grammar nests more than {} levels deep.", most_depth);
  node_ = std::make_shared<const Node>(std::move(node));
}

Grammar Grammar::literal(std::string_view text) {
  if (valid_utf8_bytes(text) != text.size()) {
    refuse("the grammar has text that is not UTF-8: {}", repair_utf8(text.substr(0, 80)));
  }
  return Grammar({.kind = Kind::literal, .text = std::string(text)});
}

Grammar Grammar::token(Token token) { return Grammar({.kind = Kind::token, .token = token}); }

Grammar Grammar::sequence(std::vector<Grammar> parts) {
  if (parts.size() == 1) return parts[0];
  return Grammar({.kind = Kind::sequence, .parts = std::move(parts)});
}

Grammar Grammar::choice(std::vector<Grammar> options) {
  if (options.size() == 1) return options[0];
  return Grammar({.kind = Kind::choice, .parts = std::move(options)});
}

Grammar Grammar::repeat(const Grammar& part, size_t least, size_t most) {
  if (least > most) return choice({});
  if ((most == unbounded ? least : most) <= most_plain_count) {
    return Grammar({.kind = Kind::repeat, .parts = {part}, .least = least, .most = most});
  }
  const Grammar block = repeat(part, block_count, block_count);
  return sequence({repeat(block, least / block_count, least / block_count),
                   repeat(part, least % block_count, least % block_count),
                   up_to(part, block, most == unbounded ? unbounded : most - least)});
}

Grammar Grammar::any_text() { return repeat(grammar::one_of(grammar::CharSet::all())); }

Grammar Grammar::text_without(std::string_view delimiter) {
  grammar::Budget budget("the delimiter takes too long to compile");
  return grammar::TextAutomaton::without(delimiter, budget).spelled(grammar::one_of);
}

namespace grammar {

Grammar one_of(CharSet characters) {
  return Grammar({.kind = Kind::characters, .characters = std::move(characters)});
}

RuleSet::Rule RuleSet::declare() {
  Grammar* body = &bodies_->emplace_back();
  return {Grammar({.kind = Kind::rule, .body = body}), body};
}

Grammar RuleSet::finish(Grammar root) const {
  return Grammar({.kind = Kind::sequence, .parts = {std::move(root)}, .bodies = bodies_});
}

uint32_t GraphBuilder::add_label(Grammar label) {
  labels_.push_back(std::move(label));
  return static_cast<uint32_t>(labels_.size() - 1);
}

Grammar GraphBuilder::finish() {
  return Grammar({.kind = Kind::graph, .parts = std::move(labels_), .arcs = std::move(arcs_)});
}

}  // namespace grammar
}  // namespace spillway
