#include "weights/expert_advisor.hpp"

#include <algorithm>
#include <numeric>

namespace spillway {

namespace {

// Earlier runs weigh as much as this many tokens of the present one.
constexpr double remembered_tokens = 2000;
// Decoding is what a cache speeds up, so a pass of a prompt counts as no more tokens than this.
constexpr double most_counted_tokens = 32;

}  // namespace

ExpertAdvisor::ExpertAdvisor(size_t experts, PrefetchPolicy* policy)
    : policy_(policy), chosen_at_(experts), choices_(experts) {
  for (auto& scores : scores_.values) scores.resize(experts);
}

void ExpertAdvisor::begin_step(std::span<const ExpertId> chosen) {
  ++clock_;
  for (const ExpertId id : chosen) {
    scores_[Tier::device][id] = scores_[Tier::ram][id] = chosen_at_[id] = clock_;
  }
}

ExpertAdvisor::Advice ExpertAdvisor::advise(spw_routing routing) {
  const double weight = std::min(1.0, most_counted_tokens / routing.tokens);
  for (uint32_t i = 0; i < routing.count; ++i)
    choices_[routing.first + i] += weight * routing.demand[i];
  if (routing.first == 0) tokens_ += weight * routing.tokens;
  if (policy_ == nullptr) return {};

  routing.size = sizeof routing;
  routing.expert_count = chosen_at_.size();
  routing.popularity = earlier_.empty() ? nullptr : earlier_.data();
  fetch_.resize(routing.count + routing.next_count);
  read_.resize(routing.guess_count);
  spw_expert_advice advice{.size = sizeof advice,
                           .worth = scores_[Tier::device].data(),
                           .fetch = fetch_.data(),
                           .host_worth = scores_[Tier::ram].data(),
                           .read = read_.data()};
  policy_->advise_experts(routing, advice);
  fetch_.resize(std::min(advice.fetch_count, fetch_.size()));
  read_.resize(std::min(advice.read_count, read_.size()));
  for (auto* list : {&fetch_, &read_}) {
    std::erase_if(*list, [&](ExpertId id) { return id >= chosen_at_.size(); });
  }
  return {fetch_, advice.certain_count, read_};
}

std::vector<ExpertId> ExpertAdvisor::ranking(std::span<const ExpertLayer> layers) const {
  std::vector<std::pair<float, uint32_t>> keys;
  for (const ExpertLayer& layer : layers) {
    for (uint32_t i = 0; i < layer.count; ++i) {
      keys.emplace_back(earlier_.empty() ? 0 : -earlier_[layer.first + i], i);
    }
  }
  std::vector<ExpertId> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](ExpertId id) { return keys[id]; });
  return order;
}

void ExpertAdvisor::set_popularity(std::vector<float> shares) {
  earlier_ = std::move(shares);
  // Below the clock, so that they make way for any that this run chooses.
  for (auto& scores : scores_.values) {
    std::ranges::transform(earlier_, scores.begin(),
                           [](float share) { return static_cast<uint64_t>(share * (1U << 30)); });
  }
}

std::vector<float> ExpertAdvisor::popularity() const {
  std::vector<float> shares(tokens_ > 0 ? choices_.size() : 0);
  const double before = earlier_.empty() ? 0 : remembered_tokens;
  for (size_t id = 0; id < shares.size(); ++id) {
    const double earlier = earlier_.empty() ? 0 : earlier_[id];
    shares[id] =
        static_cast<float>(std::min((earlier * before + choices_[id]) / (before + tokens_), 1.0));
  }
  return shares;
}

}  // namespace spillway
