#include "grammar/mask_cache.hpp"

#include <algorithm>

namespace spillway::grammar {
namespace {

// Past this many states at once, walking the trie is the cheaper way.
constexpr size_t most_followed_states = 64;

void add_once(std::vector<Parser::State>& states, Parser::State state) {
  if (std::ranges::find(states, state) == states.end()) states.push_back(state);
}

bool is_partly_rejected(const std::vector<Parser::State>& states) {
  return states.size() > 1 && std::ranges::find(states, Parser::rejected) != states.end();
}

}  // namespace

const std::vector<uint32_t>& MaskCache::mask_of(Parser::State state) {
  if (const auto known = masks_.find(state); known != masks_.end()) return known->second;
  const std::optional<size_t> room = plain_room(state);
  std::vector<uint32_t> mask = tokens_.plain_masks[room.value_or(0)];
  if (!room) walk(tokens_.plain_trie, state, mask);
  walk(tokens_.other_trie, state, mask);
  for (const Token token : parser_.named_tokens(state)) allow(mask, token);
  if (parser_.can_end(state)) {
    for (const Token token : tokens_.turn_ends) allow(mask, token);
  }
  return masks_.emplace(state, std::move(mask)).first->second;
}

// Nothing if some plain characters are rejected and others are not.
const std::optional<MaskCache::States>& MaskCache::after_plain_character(Parser::State state) {
  if (const auto known = plain_successors_.find(state); known != plain_successors_.end()) {
    return known->second;
  }
  States all;
  States current;
  States next;
  for (const DigitRanges& bytes : tokens_.plain_character) {
    current = {state};
    for (const Range& range : bytes) {
      next.clear();
      for (const Parser::State from : current) {
        for (char32_t byte = range.first; byte <= range.last; ++byte) {
          const Parser::State to = parser_.after_byte(from, static_cast<uint8_t>(byte));
          if (next.empty() || next.back() != to) add_once(next, to);
        }
      }
      std::swap(current, next);
    }
    for (const Parser::State to : current) add_once(all, to);
    if (is_partly_rejected(all)) return plain_successors_[state];
  }
  return plain_successors_[state] = std::move(all);
}

// The n for which a plain token is allowed if and only if it has at most n characters.
std::optional<size_t> MaskCache::plain_room(Parser::State state) {
  States current = {state};
  for (size_t room = 0; room < TokenIndex::most_plain_characters; ++room) {
    States next;
    for (const Parser::State from : current) {
      const std::optional<States>& successors = after_plain_character(from);
      if (!successors) return std::nullopt;
      for (const Parser::State to : *successors) add_once(next, to);
      if (next.size() > most_followed_states || is_partly_rejected(next)) return std::nullopt;
    }
    if (next[0] == Parser::rejected) return room;
    if (next == current) break;
    current = std::move(next);
  }
  return TokenIndex::most_plain_characters;
}

void MaskCache::walk(const std::vector<TrieNode>& trie, Parser::State state,
                     std::span<uint32_t> mask) {
  States path(tokens_.longest_text + 1, state);  // [depth]
  for (size_t at = 0; at < trie.size();) {
    const TrieNode& node = trie[at];
    const Parser::State next = parser_.after_byte(path[node.depth], node.byte);
    if (next == Parser::rejected) {
      at = node.after_subtree;
      continue;
    }
    path[node.depth + 1] = next;
    if (node.token >= 0) allow(mask, node.token);
    ++at;
  }
}

}  // namespace spillway::grammar
