// Guesses at how one sequence goes on, each with the chance that the model will agree.
#pragma once

#include <array>
#include <map>
#include <span>
#include <vector>

#include "state/sequence.hpp"

namespace spillway {

enum class DraftSource { policy, model };
inline constexpr size_t draft_sources = 2;

// Learns how often a source is right when it claims a chance.
class Credibility {
 public:
  float correct(float claimed) const;
  void learn(float claimed, bool right);

 private:
  struct Band {
    double claimed = 0;
    double right = 0;
  };
  static size_t band_of(float claimed);

  std::array<Band, 8> bands_;
};

using Credibilities = std::array<Credibility, draft_sources>;

class DraftTree {
 public:
  static constexpr int32_t root = -1;

  struct Node {
    Token token = 0;
    int32_t parent = root;  // always an earlier node
    uint32_t depth = 1;
    std::array<float, draft_sources> claims{};
    float score = 0;            // the chance of the whole path; below its parent's
    int32_t draft_branch = -1;  // once the draft model has seen it
  };

  std::span<Node> nodes() { return nodes_; }
  std::span<const Node> nodes() const { return nodes_; }
  uint32_t depth(int32_t node) const { return node == root ? 0 : nodes_[node].depth; }

  // Both sources may make the same guess, the policy first. Returns its node.
  int32_t add(int32_t parent, Token token, DraftSource source, float claim);
  void score(const Credibilities& credibilities);
  // `chosen` holds the parent of each of its nodes.
  std::vector<Branch> branches(std::vector<int32_t> chosen) const;
  // Tells each source about its guesses along what really came, whether they were checked or not.
  void teach(std::span<const Token> truth, Credibilities& credibilities) const;

 private:
  std::vector<Node> nodes_;
  std::map<std::pair<int32_t, Token>, int32_t> policy_nodes_;
};

}  // namespace spillway
