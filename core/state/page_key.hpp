// The name of a page of cached state, which is the same in every tier.
#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "plan/kv_shape.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

using PrefixHash = std::array<uint8_t, 16>;

// Half of a SHA-256, so that no client can write a prompt that has the hash of another's.
PrefixHash hash_after(const PrefixHash& before, std::span<const std::byte> more);

struct PageKey {
  PrefixHash prefix{};  // of the model, the scope and the whole pages of tokens before this one
  StateKind kind = StateKind::full;
  // Up to SPW_PAGE_SLOTS: those in the page, or those that a recurrent state has taken in last.
  std::vector<Token> tokens;

  bool is_sibling_of(const PageKey& other) const {
    return prefix == other.prefix && kind == other.kind;
  }
  // How many first tokens it shares with a sibling. 0 for any other key.
  size_t common_tokens(const PageKey& other) const;
  bool operator<(const PageKey& other) const {
    return std::tie(prefix, kind, tokens) < std::tie(other.prefix, other.kind, other.tokens);
  }
};

}  // namespace spillway
