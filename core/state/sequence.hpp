#pragma once

#include <span>
#include <vector>

#include "plan/pass_shape.hpp"
#include "state/kv_cache.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

// A token that may follow a sequence. A sequence's branches form a tree.
struct Branch {
  Token token = 0;
  int32_t parent = -1;  // an earlier branch, or -1 for the end of the chain
};

// The tokens that the cache remembers: a chain, and then any branches, one to a slot.
//
// With sliding-window or recurrent layers a sequence can go back only a little way, or to one of
// its checkpoints. With a recurrent state the branches are a chain too.
class Sequence {
 public:
  explicit Sequence(KvCache& cache) : cache_(&cache) {}
  // From what `pages`, `state` and `logged` gave.
  Sequence(KvCache& cache, std::span<const Token> chain, std::vector<Page> full,
           std::vector<Page> window, Page state, uint32_t logged);

  std::span<const Token> chain() const { return chain_; }
  std::span<const Branch> branches() const { return branches_; }
  uint64_t slots() const { return chain_.size() + branches_.size(); }
  // One for every SPW_PAGE_SLOTS slots, or none. Those that have left the window are empty.
  std::span<const Page> pages(StateKind kind) const {
    return kind == StateKind::full ? full_ : recent_.window;
  }
  // The recurrent state, if any, and how many of the chain's last tokens it has yet to settle.
  const Page& state() const { return recent_.state; }
  uint32_t logged() const { return recent_.state ? chain_.size() - recent_.settled : 0; }
  // What its own pages take, those of its checkpoints aside.
  uint64_t bytes() const;

  // The longest start of the chain, of up to `length` tokens, that it can go on from.
  size_t resumable(size_t length) const;
  // Drops the branches, and the chain beyond `resumable(length)`.
  void truncate(size_t length);
  // A truncated copy, on the same pages until one of the two writes.
  Sequence fork(size_t length) const;
  void drop_checkpoints() { checkpoints_.clear(); }
  // Moves a path of branches onto the chain, with their keys and values, and drops the others.
  void keep(std::span<const int32_t> path);
  // The same, but until `end_pass` it can still go back to any token of the path.
  void accept(std::span<const int32_t> path);

  // For the executor. The chain grows only while there are no branches. `checkpoint` is a length
  // that the new part of the chain reaches, or 0.
  // The tokens come `at_once` at a time.
  PageCounts pages_to_append(uint64_t tokens, size_t checkpoint = 0,
                             uint64_t at_once = UINT32_MAX) const;
  // Of full attention: those that the new tokens or any branches lie in.
  uint64_t pages_to_write(uint64_t tokens) const {
    return pages_for(slots() + tokens) - chain_.size() / SPW_PAGE_SLOTS;
  }
  // Copies a last page that is shared and partly filled, and fetches one that is in RAM, as
  // `append` otherwise does.
  void own_last_pages();
  bool can_append(std::span<const Branch> branches) const;
  void append(std::span<const Token> chain, std::span<const Branch> branches, size_t checkpoint);
  // How the recurrent state changes in the pass of the last `append`.
  const spw_delta_segment& recurrence() const { return recurrence_; }
  void end_pass();

 private:
  // The state of the sliding-window and recurrent layers.
  struct Recent {
    std::vector<Page> window;
    Page state;
    size_t settled = 0;  // the tokens that the state cannot give back
  };
  struct Checkpoint {
    size_t length = 0;
    Recent recent;
  };

  std::vector<Page>& pages_of(StateKind kind) {
    return kind == StateKind::full ? full_ : recent_.window;
  }
  bool reaches(const Recent& recent, size_t length) const;
  // Lets go of the pages on both sides of the window at `length`, or only of those before it.
  void trim(Recent& recent, size_t length) const;
  void slide(Recent& recent, size_t length) const;
  bool must_copy_last_page(StateKind kind) const;
  void append_state(size_t tokens, size_t checkpoint);

  KvCache* cache_;
  std::vector<Token> chain_;
  std::vector<Branch> branches_;
  std::vector<Page> full_;
  Recent recent_;
  std::vector<Checkpoint> checkpoints_;
  spw_delta_segment recurrence_{};
  Page source_state_;  // held while a pass reads it
};

// The first that the token after `length` others sees.
size_t first_window_page(const KvShape& shape, size_t length);
size_t common_prefix(std::span<const Token> one, std::span<const Token> other);

}  // namespace spillway
