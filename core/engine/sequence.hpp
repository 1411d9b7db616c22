#pragma once

#include <span>
#include <vector>

#include "engine/kv_cache.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

// A token that may follow a sequence. A sequence's branches form a tree.
struct Branch {
  Token token = 0;
  int32_t parent = -1;  // an earlier branch, or -1 for the end of the chain
};

// The tokens whose keys and values are in the cache: a chain, and then any branches, one to a slot.
class Sequence {
 public:
  explicit Sequence(KvCache& cache) : cache_(&cache) {}
  Sequence(Sequence&& other) noexcept : cache_(other.cache_) { swap(other); }
  Sequence& operator=(Sequence&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Sequence() { truncate(0); }

  std::span<const Token> chain() const { return chain_; }
  std::span<const Branch> branches() const { return branches_; }
  std::span<const PageId> pages() const { return pages_; }
  uint64_t slots() const { return chain_.size() + branches_.size(); }

  // The first `length` tokens of the chain, on the same pages until one of the two writes.
  Sequence fork(size_t length) const;
  // Drops the branches, and the chain beyond `length`.
  void truncate(size_t length);
  // Moves a path of branches onto the chain, with their keys and values, and drops the others.
  void keep(std::span<const int32_t> path);

  // For the runner. The chain grows only while there are no branches.
  uint64_t pages_to_append(uint64_t tokens) const;
  void append(std::span<const Token> chain, std::span<const Branch> branches);

 private:
  void swap(Sequence& other) noexcept;
  bool must_copy_last_page() const;

  KvCache* cache_;
  std::vector<Token> chain_;
  std::vector<Branch> branches_;
  std::vector<PageId> pages_;
};

size_t common_prefix(std::span<const Token> one, std::span<const Token> other);

}  // namespace spillway
