#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "grammar/parser.hpp"
#include "grammar/token_index.hpp"

namespace spillway::grammar {

// The tokens that each state of a parser allows, worked out when first asked for.
class MaskCache {
 public:
  // Both must outlive it.
  MaskCache(Parser& parser, const TokenIndex& tokens) : parser_(parser), tokens_(tokens) {}

  const std::vector<uint32_t>& mask_of(Parser::State state);
  size_t memory_bytes() const { return masks_.size() * tokens_.plain_masks[0].size() * 4; }

 private:
  using States = std::vector<Parser::State>;

  const std::optional<States>& after_plain_character(Parser::State state);
  std::optional<size_t> plain_room(Parser::State state);
  void walk(const std::vector<TrieNode>& trie, Parser::State state, std::span<uint32_t> mask);

  Parser& parser_;
  const TokenIndex& tokens_;
  std::unordered_map<Parser::State, std::vector<uint32_t>> masks_;
  std::unordered_map<Parser::State, std::optional<States>> plain_successors_;
};

}  // namespace spillway::grammar
