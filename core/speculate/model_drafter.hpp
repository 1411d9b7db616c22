// Grows draft trees with a small model or a draft head, one pass of it at a time.
#pragma once

#include "speculate/draft_tree.hpp"
#include "speculate/head_context.hpp"

namespace spillway {

// One sequence's part in a round of speculation.
struct Draft {
  std::span<const Token> history;
  uint64_t generated = 0;  // how many at the end of the history
  const SamplingSettings* sampling = nullptr;
  uint64_t most_depth = 0;
  Sequence* sequence = nullptr;  // the draft model's; null when that takes no part
  // What a constraint says must come next. The tree then grows from its end, and `history` and
  // `generated` come to include it.
  std::vector<Token> forced;
  uint64_t request = 0;
  HeadContext* head = nullptr;  // which then owns `sequence`
  std::vector<Token> forced_history;

  DraftTree tree;
  std::vector<Branch> branches;  // what the main model is to check
};

struct NodeOfDraft {
  Draft* draft = nullptr;
  int32_t index = 0;

  DraftTree::Node& node() const { return draft->tree.nodes()[index]; }
};

class ModelDrafter {
 public:
  // `vocabulary` is the main model's.
  ModelDrafter(Executor& executor, uint64_t vocabulary)
      : executor_(executor), vocabulary_(vocabulary) {}

  // Brings each draft's sequence nearly up to its history, and then guesses the next token. In
  // both, a draft for which the model has no room loses its sequence.
  void catch_up(std::span<Draft> drafts);
  void start(std::span<Draft> drafts, uint64_t children);
  // Guesses what follows each node. A node's parent has been expanded, or, unless the model is a
  // head, comes before it here. Returns false, and does nothing, when the model has no room.
  bool expand(std::span<const NodeOfDraft> nodes, uint64_t children);

  uint64_t most_nodes_at_once() const { return executor_.limits().pass_outputs; }

 private:
  bool catch_up(Draft& draft);
  // A head's states at the outputs of the pass that it has just run.
  void keep_guessed_states(const Pass& pass, std::span<Draft* const> drafts);
  void add_children(Draft& draft, int32_t parent, std::span<const ScoredToken> top);

  Executor& executor_;
  uint64_t vocabulary_;
  std::vector<float> weights_;
};

}  // namespace spillway
