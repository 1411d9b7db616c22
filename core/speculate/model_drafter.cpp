#include "speculate/model_drafter.hpp"

#include <algorithm>
#include <cmath>

namespace spillway {

namespace {

// The main model's choice is the draft's likeliest more often than the draft's probabilities say.
constexpr float sharpness = 1.6F;

// The branches that spell the start of `tokens`.
std::vector<int32_t> matching_path(std::span<const Branch> branches,
                                   std::span<const Token> tokens) {
  std::vector<int32_t> path;
  for (int32_t index = 0; index < std::ssize(branches) && path.size() < tokens.size(); ++index) {
    const int32_t end = path.empty() ? -1 : path.back();
    if (branches[index].parent == end && branches[index].token == tokens[path.size()]) {
      path.push_back(index);
    }
  }
  return path;
}

// The part of the history that the draft's sequence is to hold.
std::span<const Token> seen_history(const Draft& draft) {
  return draft.history.subspan(draft.head != nullptr ? draft.head->skipped_tokens() : 0);
}

std::span<const float> next_states(const Draft& draft, size_t count) {
  return draft.head != nullptr ? draft.head->next_states(count) : std::span<const float>();
}

void append(std::vector<float>& all, std::span<const float> more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace

// Leaves at least one token to feed, and few enough that all drafts can share a pass.
bool ModelDrafter::catch_up(Draft& draft) {
  constexpr size_t shared_tokens = 2;
  Sequence& sequence = *draft.sequence;
  const auto history = seen_history(draft);
  const auto known = history.first(history.size() - 1);
  const size_t common = common_prefix(sequence.chain(), known);
  if (common < sequence.chain().size()) sequence.truncate(common);
  sequence.keep(matching_path(sequence.branches(), known.subspan(sequence.chain().size())));

  const auto vocabulary = static_cast<Token>(executor_.footprint().model().vocabulary());
  auto missing = history.subspan(sequence.chain().size());
  if (std::ranges::max(missing) >= vocabulary) return false;
  while (missing.size() > shared_tokens) {
    const size_t count = std::min<size_t>(missing.size() - 1, executor_.limits().pass_tokens);
    const Pass pass{.feeds = {{&sequence, missing.first(count)}},
                    .received = next_states(draft, count)};
    if (!executor_.has_room(pass)) return false;
    executor_.run(pass);
    missing = missing.subspan(count);
  }
  return true;
}

void ModelDrafter::catch_up(std::span<Draft> drafts) {
  for (Draft& draft : drafts) {
    if (draft.sequence != nullptr && !catch_up(draft)) draft.sequence = nullptr;
  }
}

void ModelDrafter::start(std::span<Draft> drafts, uint64_t children) {
  Pass pass{.top_k = std::min(children, executor_.footprint().model().vocabulary())};
  std::vector<Draft*> started;
  std::vector<float> received;
  for (Draft& draft : drafts) {
    if (draft.sequence == nullptr) continue;
    pass.feeds.push_back({draft.sequence, seen_history(draft).subspan(draft.sequence->slots()), 1});
    if (executor_.has_room(pass)) {
      started.push_back(&draft);
      append(received, next_states(draft, pass.feeds.back().chain.size()));
    } else {
      pass.feeds.pop_back();
      draft.sequence = nullptr;
    }
  }
  if (started.empty()) return;
  pass.received = received;
  executor_.run(pass);
  keep_guessed_states(pass, started);
  for (size_t i = 0; i < started.size(); ++i) {
    add_children(*started[i], DraftTree::root, executor_.top_tokens(i));
  }
}

bool ModelDrafter::expand(std::span<const NodeOfDraft> nodes, uint64_t children) {
  std::vector<NodeOfDraft> grouped(nodes.begin(), nodes.end());
  std::ranges::stable_sort(grouped, {}, &NodeOfDraft::draft);
  std::vector<Draft*> drafts;
  std::vector<float> received;
  std::vector<Branch> branches;
  branches.reserve(grouped.size());
  Pass pass{.top_k = std::min(children, executor_.footprint().model().vocabulary())};
  for (const NodeOfDraft& next : grouped) {
    Sequence* const sequence = next.draft->sequence;
    if (pass.feeds.empty() || pass.feeds.back().sequence != sequence) {
      pass.feeds.push_back(
          {.sequence = sequence, .branches = {branches.data() + branches.size(), 0}});
      drafts.push_back(next.draft);
    }
    Feed& feed = pass.feeds.back();
    DraftTree::Node& node = next.node();
    node.draft_branch = static_cast<int32_t>(sequence->branches().size() + feed.branches.size());
    const bool first = node.parent == DraftTree::root;
    branches.push_back(
        {node.token, first ? -1 : next.draft->tree.nodes()[node.parent].draft_branch});
    feed.branches = {feed.branches.data(), feed.branches.size() + 1};
    if (next.draft->head != nullptr) {
      append(received, next.draft->head->guessed_after(branches.back().parent));
    }
  }
  if (!executor_.has_room(pass)) return false;
  pass.received = received;
  executor_.run(pass);
  keep_guessed_states(pass, drafts);
  for (size_t i = 0; i < grouped.size(); ++i) {
    add_children(*grouped[i].draft, grouped[i].index, executor_.top_tokens(i));
  }
  return true;
}

void ModelDrafter::keep_guessed_states(const Pass& pass, std::span<Draft* const> drafts) {
  if (pass.received.empty()) return;
  uint64_t from_end = executor_.kept_states();
  for (size_t i = 0; i < drafts.size(); ++i) {
    from_end -= pass.feeds[i].tokens();
    executor_.read_hidden_states(from_end, pass.feeds[i].outputs(),
                                 drafts[i]->head->guessed_states());
  }
}

// The sampler's noise depends only on the seed, the position and the token. With the same noise
// added, the draft guesses the very sample, and greedy decoding is the case of no noise.
void ModelDrafter::add_children(Draft& draft, int32_t parent, std::span<const ScoredToken> top) {
  const SamplingSettings& sampling = *draft.sampling;
  const uint64_t position = draft.generated + draft.tree.depth(parent);
  if (sampling.top_k > 0 && sampling.temperature > 0) {
    top = top.first(std::min<size_t>(top.size(), sampling.top_k));
  }
  weights_.clear();
  float covered = 0;
  float total = 0;
  for (const auto& [token, logprob] : top) {
    float noise = sampling.temperature > 0 ? gumbel_noise(sampling.seed, position, token) : 0;
    // No luck brings back a token that the sampler has cut off.
    if (covered > sampling.top_p) noise = std::min(noise, 0.F);
    covered += std::exp(logprob);
    const float lead = logprob - top[0].score + sampling.temperature * noise;
    total += weights_.emplace_back(std::exp(std::min(sharpness * lead, 60.F)));
  }
  for (size_t i = 0; i < top.size(); ++i) {
    const float chance = std::min(std::sqrt(covered), 1.F) * weights_[i] / total;
    // A draft model that gives NaN guesses nothing.
    if (chance > 0 && static_cast<uint64_t>(top[i].token) < vocabulary_) {
      draft.tree.add(parent, top[i].token, DraftSource::model, chance);
    }
  }
}

}  // namespace spillway
