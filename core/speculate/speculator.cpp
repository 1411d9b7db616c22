#include "speculate/speculator.hpp"

#include <algorithm>
#include <bit>

#include "base/log.hpp"
#include "base/units.hpp"

namespace spillway {

namespace {

// For whichever of the two the user leaves open.
constexpr uint64_t usual_nodes = 63;
constexpr uint64_t usual_depth = 16;
// The logits of more would take too much VRAM from the weights to be chosen unasked.
constexpr uint64_t most_tuned_nodes = 511;
constexpr uint64_t most_tuned_depth = 32;
constexpr uint64_t most_policy_guesses = 256;
// The share of a node's chance that its children bring into the tree, as a rule.
constexpr double offspring_share = 0.7;

bool takes_only_chains(const Executor* executor) {
  return executor != nullptr && executor->footprint().kv().chains_only;
}

// Of each draft, the path that always takes the best child. A parent ranks before its children.
void keep_best_chains(std::vector<NodeOfDraft>& ranked) {
  std::map<const Draft*, int32_t> ends;
  std::vector<NodeOfDraft> kept;
  for (const NodeOfDraft& next : ranked) {
    int32_t& end = ends.try_emplace(next.draft, DraftTree::root).first->second;
    if (next.node().parent != end) continue;
    end = next.index;
    kept.push_back(next);
  }
  ranked = std::move(kept);
}

// Has the tree start after as many of the forced tokens as fit. Returns their number.
uint64_t take_forced(Draft& draft, uint64_t most_nodes) {
  const uint64_t count = std::min({draft.forced.size(), draft.most_depth, most_nodes});
  draft.forced.resize(count);
  if (count == 0) return 0;
  draft.forced_history.assign(draft.history.begin(), draft.history.end());
  draft.forced_history.insert(draft.forced_history.end(), draft.forced.begin(), draft.forced.end());
  draft.history = draft.forced_history;
  draft.generated += count;
  draft.most_depth -= count;
  return count;
}

// Hangs the branches on the end of the forced tokens.
void put_forced_first(Draft& draft) {
  const auto count = static_cast<int32_t>(draft.forced.size());
  for (Branch& branch : draft.branches) branch.parent += count;
  draft.branches.insert(draft.branches.begin(), draft.forced.size(), Branch());
  for (int32_t i = 0; i < count; ++i) draft.branches[i] = {draft.forced[i], i - 1};
}

}  // namespace

Speculator::Speculator(Runtime& runtime, Executor& main, Executor* draft, DraftHead* head,
                       const Tokenizer& tokenizer, bool uses_policy)
    : main_(main),
      draft_(draft),
      head_(head),
      tokenizer_(tokenizer),
      pipeline_(runtime.pipeline()),
      self_tuning_(!pipeline_.draft_nodes && !pipeline_.draft_depth),
      chains_only_(takes_only_chains(&main) || takes_only_chains(draft)),
      tuner_([&main](uint64_t tokens) { return main.prediction(tokens).seconds; }) {
  if (uses_policy) {
    policy_ = runtime.plugins().create(pipeline_.draft);
    policy_->table<spw_draft>(SPW_DRAFT_INTERFACE);
  }
}

void Speculator::propose(std::span<Draft> drafts, uint64_t plain_tokens, uint64_t most_nodes) {
  round_ = {};
  uint64_t forced = 0;
  for (Draft& draft : drafts) {
    if (chains_only_) draft.most_depth = std::min<uint64_t>(draft.most_depth, SPW_MOST_LOGGED);
    forced += take_forced(draft, most_nodes - forced);
  }
  if (draft_ != nullptr || head_ != nullptr || policy_)
    guess(drafts, plain_tokens + forced, most_nodes - forced);
  std::ranges::for_each(drafts, put_forced_first);
}

void Speculator::guess(std::span<Draft> drafts, uint64_t plain_tokens, uint64_t most_nodes) {
  round_ = {.sequences = drafts.size(), .plain_tokens = plain_tokens};
  most_nodes = std::min(
      most_nodes, self_tuning_ ? most_tuned_nodes : pipeline_.draft_nodes.value_or(usual_nodes));
  // Until the first pass there is no plan to forecast from, and the first token should come soon.
  if (most_nodes == 0 || drafts.empty() || (self_tuning_ && main_.totals().passes == 0)) {
    return;
  }
  for (Draft& draft : drafts) {
    draft.most_depth =
        std::min(draft.most_depth,
                 self_tuning_ ? most_tuned_depth : pipeline_.draft_depth.value_or(usual_depth));
    if (policy_) ask_policy(draft, std::min(most_nodes, most_policy_guesses));
  }
  if (draft_ != nullptr && (!self_tuning_ || tuner_.use_model())) grow(*draft_, drafts, most_nodes);
  if (head_ != nullptr) ask_head(drafts, most_nodes);

  std::vector<NodeOfDraft> ranked = rank(drafts, most_nodes);
  if (self_tuning_) ranked.resize(choose(ranked).nodes);
  round_.nodes = ranked.size();
  if (round_.model_seconds) recent_nodes_ = std::max(round_.nodes, recent_nodes_ / 2);
  for (Draft& draft : drafts) {
    std::vector<int32_t> chosen;
    for (const NodeOfDraft& next : ranked) {
      if (next.draft == &draft) chosen.push_back(next.index);
    }
    draft.branches = draft.tree.branches(std::move(chosen));
  }
}

void Speculator::ask_policy(Draft& draft, uint64_t most_nodes) {
  guesses_.resize(most_nodes);
  size_t count = 0;
  try {
    policy_->call(policy_->table<spw_draft>(SPW_DRAFT_INTERFACE).propose, draft.history.data(),
                  draft.history.size(), guesses_.data(), guesses_.size(), &count);
  } catch (const Failure& failure) {
    warn("going on without the guesses of {}: {}", policy_->name(), failure.what());
    policy_.reset();
    return;
  }
  std::vector<std::optional<int32_t>> nodes;
  for (const spw_guess& guess : std::span(guesses_).first(std::min(count, guesses_.size()))) {
    std::optional<int32_t> parent;
    if (guess.parent == -1) parent = DraftTree::root;
    if (guess.parent >= 0 && guess.parent < std::ssize(nodes)) parent = nodes[guess.parent];
    nodes.emplace_back();
    if (parent && guess.probability > 0 && guess.probability <= 1 &&
        static_cast<uint64_t>(guess.token) < main_.footprint().model().vocabulary()) {
      nodes.back() = draft.tree.add(*parent, guess.token, DraftSource::policy, guess.probability);
    }
  }
}

void Speculator::ask_head(std::span<Draft> drafts, uint64_t most_nodes) {
  const auto is_known = [&](const Draft& draft) {
    return draft.most_depth > 0 && head_->context_of(draft.request) != nullptr;
  };
  if (std::ranges::none_of(drafts, is_known) || (self_tuning_ && !tuner_.use_model())) return;
  head_->run(main_, [&](Executor& executor) {
    for (Draft& draft : drafts) {
      draft.head = head_->context_of(draft.request);
      if (draft.head == nullptr) continue;
      draft.sequence = draft.head->sequence_for(draft.history, executor.cache());
    }
    if (std::ranges::any_of(drafts, &Draft::sequence)) grow(executor, drafts, most_nodes);
  });
}

void Speculator::grow(Executor& drafter, std::span<Draft> drafts, uint64_t most_nodes) {
  ModelDrafter model(drafter, main_.footprint().model().vocabulary());
  const uint64_t aim = self_tuning_ ? std::min(most_nodes, 2 * recent_nodes_ + 7) : most_nodes;
  const uint64_t levels = std::ranges::max(drafts, {}, &Draft::most_depth).most_depth;
  if (levels == 0) return;
  const uint64_t children = pipeline_.draft_children.value_or(std::min<uint64_t>(aim, 32));
  // Twice a level's share of the tree, since some that look good now will not make the cut.
  const uint64_t width =
      std::min({std::max(std::bit_ceil(2 * aim / std::min(levels, usual_depth)), drafts.size()),
                uint64_t{128}, model.most_nodes_at_once()});
  // Catching up with a prompt is not counted: it is done once, and says nothing about a round.
  model.catch_up(drafts);
  const uint64_t start_ns = now_ns();
  model.start(drafts, children);
  for (uint64_t level = 1; level < levels; ++level) {
    round_.model_seconds = seconds_since(start_ns);
    const double level_seconds = seconds_since(start_ns) / static_cast<double>(level);
    const std::vector<NodeOfDraft> ranked = rank(drafts, std::max(most_nodes, level * width));
    std::vector<NodeOfDraft> frontier;
    double promise = 0;
    for (size_t place = 0; place < ranked.size() && frontier.size() < width; ++place) {
      const NodeOfDraft& next = ranked[place];
      if (!can_expand(next, drafter.footprint().model().vocabulary())) continue;
      frontier.push_back(next);
      if (place < aim) promise += offspring_share * next.node().score;
    }
    if (frontier.empty()) break;
    if (self_tuning_) {
      const auto best = std::span(ranked).first(std::min<size_t>(ranked.size(), most_nodes));
      if (promise < std::max(level_seconds * choose(best).tokens_per_second, 0.02)) break;
    }
    if (!model.expand(frontier, children)) break;
  }
  round_.model_seconds = seconds_since(start_ns);
}

bool Speculator::can_expand(const NodeOfDraft& candidate, uint64_t vocabulary) const {
  const Draft& draft = *candidate.draft;
  if (draft.sequence == nullptr || candidate.node().draft_branch >= 0 ||
      candidate.node().depth >= draft.most_depth) {
    return false;
  }
  // A head needs its own state at the parent, which another source may have guessed.
  const int32_t parent = candidate.node().parent;
  if (draft.head != nullptr && parent != DraftTree::root &&
      draft.tree.nodes()[parent].draft_branch < 0) {
    return false;
  }
  for (int32_t index = candidate.index; index != DraftTree::root;) {
    const DraftTree::Node& node = draft.tree.nodes()[index];
    if (node.draft_branch >= 0) break;
    if (tokenizer_.ends_turn(node.token) || static_cast<uint64_t>(node.token) >= vocabulary) {
      return false;
    }
    index = node.parent;
  }
  return true;
}

std::vector<NodeOfDraft> Speculator::rank(std::span<Draft> drafts, uint64_t most_nodes) const {
  std::vector<NodeOfDraft> all;
  for (Draft& draft : drafts) {
    draft.tree.score(credibilities_);
    for (int32_t index = 0; index < std::ssize(draft.tree.nodes()); ++index) {
      if (draft.tree.depth(index) <= draft.most_depth) all.push_back({&draft, index});
    }
  }
  const auto better = [](const NodeOfDraft& one, const NodeOfDraft& other) {
    return std::tuple(other.node().score, one.index, one.draft) <
           std::tuple(one.node().score, other.index, other.draft);
  };
  if (chains_only_) {
    std::ranges::sort(all, better);
    keep_best_chains(all);
  }
  const auto end = all.begin() + static_cast<ptrdiff_t>(std::min<size_t>(most_nodes, all.size()));
  std::ranges::nth_element(all, end, better);
  all.erase(end, all.end());
  std::ranges::sort(all, better);
  return all;
}

DraftTuner::Choice Speculator::choose(std::span<const NodeOfDraft> ranked) const {
  std::vector<float> scores;
  for (const NodeOfDraft& next : ranked) scores.push_back(next.node().score);
  return tuner_.choose(scores, round_.plain_tokens, round_.sequences,
                       round_.model_seconds.value_or(0));
}

void Speculator::learn(const Draft& draft, std::span<const Token> truth) {
  const size_t hits = common_prefix(draft.forced, truth);
  round_.forced_hits += hits;
  if (hits == draft.forced.size()) draft.tree.teach(truth.subspan(hits), credibilities_);
}

void Speculator::end_round(uint64_t accepted, std::optional<double> seconds) {
  if (!self_tuning_ || !seconds || round_.sequences == 0) return;
  tuner_.record_pass(round_.plain_tokens + round_.nodes, *seconds);
  if (!round_.model_seconds) return;
  accepted = less(accepted, round_.forced_hits);
  const double passes = 1 + static_cast<double>(accepted) / static_cast<double>(round_.sequences);
  const double plain = round_.nodes > 0 ? tuner_.pass_seconds(round_.plain_tokens) : *seconds;
  const double without = plain * (1 - (head_ != nullptr ? head_->rent() : 0));
  tuner_.record_model_round(passes * without - *seconds - *round_.model_seconds);
  if (head_ != nullptr && !pipeline_.draft_head && tuner_.model_keeps_losing()) head_->rest();
}

}  // namespace spillway
