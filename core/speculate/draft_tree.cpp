#include "speculate/draft_tree.hpp"

#include <algorithm>

namespace spillway {

namespace {

// No guess is certain, so depth always has a price.
constexpr float highest_chance = 0.99F;
// A band is taken at its word until it has claimed about this many hits, and remembers this many.
constexpr double trusted_hits = 3;
constexpr double remembered_hits = 60;

}  // namespace

size_t Credibility::band_of(float claimed) {
  constexpr std::array edges{0.003F, 0.02F, 0.1F, 0.3F, 0.6F, 0.85F, 0.97F};
  return std::ranges::upper_bound(edges, claimed) - edges.begin();
}

float Credibility::correct(float claimed) const {
  const Band& band = bands_[band_of(claimed)];
  const double ratio = (band.right + trusted_hits) / (band.claimed + trusted_hits);
  return std::min(static_cast<float>(claimed * ratio), highest_chance);
}

void Credibility::learn(float claimed, bool right) {
  Band& band = bands_[band_of(claimed)];
  const double kept = 1 - claimed / remembered_hits;
  band = {band.claimed * kept + claimed, band.right * kept + (right ? 1 : 0)};
}

int32_t DraftTree::add(int32_t parent, Token token, DraftSource source, float claim) {
  auto index = static_cast<int32_t>(nodes_.size());
  if (const auto known = policy_nodes_.find({parent, token}); known != policy_nodes_.end()) {
    index = known->second;
  } else {
    nodes_.push_back({token, parent, depth(parent) + 1});
    if (source == DraftSource::policy) policy_nodes_[{parent, token}] = index;
  }
  nodes_[index].claims[static_cast<size_t>(source)] = claim;
  return index;
}

void DraftTree::score(const Credibilities& credibilities) {
  for (Node& node : nodes_) {
    float chance = 0;
    for (size_t source = 0; source < draft_sources; ++source) {
      chance = std::max(chance, credibilities[source].correct(node.claims[source]));
    }
    node.score = chance * (node.parent == root ? 1 : nodes_[node.parent].score);
  }
}

std::vector<Branch> DraftTree::branches(std::vector<int32_t> chosen) const {
  std::ranges::sort(chosen);
  std::vector<Branch> result;
  for (const int32_t index : chosen) {
    const int32_t parent = nodes_[index].parent;
    const auto place = std::ranges::lower_bound(chosen, parent) - chosen.begin();
    result.push_back({nodes_[index].token, parent == root ? -1 : static_cast<int32_t>(place)});
  }
  return result;
}

void DraftTree::teach(std::span<const Token> truth, Credibilities& credibilities) const {
  int32_t reached = root;
  for (const Token token : truth) {
    const int32_t parent = reached;
    for (auto index = parent + 1; index < std::ssize(nodes_); ++index) {
      const Node& node = nodes_[index];
      if (node.parent != parent) continue;
      if (node.token == token) reached = index;
      for (size_t source = 0; source < draft_sources; ++source) {
        if (node.claims[source] > 0) {
          credibilities[source].learn(node.claims[source], node.token == token);
        }
      }
    }
    if (reached == parent) return;
  }
}

}  // namespace spillway
