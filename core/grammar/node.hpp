// What a Grammar is made of, for the code that makes or compiles one.
#pragma once

#include <deque>
#include <string>

#include "grammar/char_set.hpp"
#include "grammar/grammar.hpp"

namespace spillway {

struct Grammar::Node {
  enum class Kind {
    literal,
    characters,
    token,
    sequence,
    choice,
    repeat,      // of its one part
    graph,       // the paths from vertex 0 to vertex 1
    rule,        // stands for `body`, which may contain it
    text_start,  // ^ and $, which only a TextAutomaton reads
    text_end
  };
  struct Arc {
    uint32_t from, to, part;
  };

  Kind kind = Kind::sequence;
  std::vector<Grammar> parts = {};
  std::string text = {};
  grammar::CharSet characters = {};
  Token token = 0;
  size_t least = 0;
  size_t most = 0;
  std::vector<Arc> arcs = {};
  const Grammar* body = nullptr;
  std::shared_ptr<const std::deque<Grammar>> bodies = {};  // of the rules within, to keep them
  size_t depth = 1;
};

namespace grammar {

using Node = Grammar::Node;
using Kind = Node::Kind;

Grammar one_of(CharSet characters);

// Rules that may refer to each other and to themselves.
class RuleSet {
 public:
  struct Rule {
    Grammar reference;
    Grammar* body;  // to be assigned
  };
  Rule declare();
  // Only what this returns may outlive the set.
  Grammar finish(Grammar root) const;

 private:
  std::shared_ptr<std::deque<Grammar>> bodies_ = std::make_shared<std::deque<Grammar>>();
};

// Builds what would nest too deeply as sequences and choices.
class GraphBuilder {
 public:
  static constexpr uint32_t start = 0;
  static constexpr uint32_t end = 1;
  static constexpr uint32_t empty_text = 0;  // a label

  uint32_t add_vertex() { return vertices_++; }
  uint32_t add_label(Grammar label);
  void add_arc(uint32_t from, uint32_t to, uint32_t label) { arcs_.push_back({from, to, label}); }
  Grammar finish();

 private:
  uint32_t vertices_ = 2;
  std::vector<Grammar> labels_ = {Grammar()};
  std::vector<Node::Arc> arcs_;
};

}  // namespace grammar
}  // namespace spillway
