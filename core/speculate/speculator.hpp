// Builds the draft trees of each round: best first, from the draft policy and the draft model or
// head.
#pragma once

#include "speculate/draft_head.hpp"
#include "speculate/draft_tuner.hpp"
#include "speculate/model_drafter.hpp"
#include "spillway/draft.h"
#include "text/tokenizer.hpp"

namespace spillway {

class Speculator {
 public:
  // `draft` or `head` is null, or both are.
  Speculator(Runtime& runtime, Executor& main, Executor* draft, DraftHead* head,
             const Tokenizer& tokenizer, bool uses_policy);

  // Fills in each draft's branches: at most `most_nodes` in all, for a pass that has
  // `plain_tokens` besides. Forced tokens come first, and need neither a policy nor a model.
  void propose(std::span<Draft> drafts, uint64_t plain_tokens, uint64_t most_nodes);
  // With the tokens that the pass gave for this draft.
  void learn(const Draft& draft, std::span<const Token> truth);
  // `seconds` is empty for a pass whose time says nothing about others.
  void end_round(uint64_t accepted, std::optional<double> seconds);

 private:
  void guess(std::span<Draft> drafts, uint64_t plain_tokens, uint64_t most_nodes);
  void ask_policy(Draft& draft, uint64_t most_nodes);
  void ask_head(std::span<Draft> drafts, uint64_t most_nodes);
  void grow(Executor& drafter, std::span<Draft> drafts, uint64_t most_nodes);
  bool can_expand(const NodeOfDraft& candidate, uint64_t vocabulary) const;
  // The best nodes, best first, with every parent before its children.
  std::vector<NodeOfDraft> rank(std::span<Draft> drafts, uint64_t most_nodes) const;
  DraftTuner::Choice choose(std::span<const NodeOfDraft> ranked) const;

  Executor& main_;
  Executor* draft_;
  DraftHead* head_;
  const Tokenizer& tokenizer_;
  const Pipeline& pipeline_;
  bool self_tuning_;
  bool chains_only_;  // recurrent and compressed states cannot branch
  std::optional<Plugin> policy_;
  Credibilities credibilities_;
  DraftTuner tuner_;
  std::vector<spw_guess> guesses_;

  struct Round {
    uint64_t sequences = 0;
    uint64_t plain_tokens = 0;
    uint64_t nodes = 0;
    uint64_t forced_hits = 0;
    std::optional<double> model_seconds;
  };
  Round round_;
  uint64_t recent_nodes_ = 32;
};

}  // namespace spillway
