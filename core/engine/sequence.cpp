#include "engine/sequence.hpp"

#include <algorithm>
#include <utility>

namespace spillway {

void Sequence::swap(Sequence& other) noexcept {
  std::swap(cache_, other.cache_);
  chain_.swap(other.chain_);
  branches_.swap(other.branches_);
  pages_.swap(other.pages_);
}

Sequence Sequence::fork(size_t length) const {
  Sequence copy(*cache_);
  copy.chain_.assign(chain_.begin(), chain_.begin() + static_cast<ptrdiff_t>(length));
  for (const PageId page : pages().first(pages_for(length))) {
    copy.pages_.push_back(page);
    cache_->share(page);
  }
  return copy;
}

void Sequence::truncate(size_t length) {
  chain_.resize(std::min(length, chain_.size()));
  branches_.clear();
  for (; pages_.size() > pages_for(chain_.size()); pages_.pop_back()) {
    cache_->release(pages_.back());
  }
}

void Sequence::keep(std::span<const int32_t> path) {
  const size_t root = chain_.size();
  // A path's branches come in rising order, so no slot is overwritten before it has moved.
  for (const int32_t branch : path) {
    const size_t from = root + branch;
    const size_t to = chain_.size();
    if (from != to) {
      cache_->copy_slots(pages_[to / SPW_PAGE_SLOTS], to % SPW_PAGE_SLOTS,
                         pages_[from / SPW_PAGE_SLOTS], from % SPW_PAGE_SLOTS, 1);
    }
    chain_.push_back(branches_[branch].token);
  }
  truncate(chain_.size());
}

bool Sequence::must_copy_last_page() const {
  return slots() % SPW_PAGE_SLOTS != 0 && cache_->shared(pages_.back());
}

uint64_t Sequence::pages_to_append(uint64_t tokens) const {
  return pages_for(slots() + tokens) - pages_.size() + (must_copy_last_page() ? 1 : 0);
}

void Sequence::append(std::span<const Token> chain, std::span<const Branch> branches) {
  if (must_copy_last_page()) {
    const PageId old = std::exchange(pages_.back(), cache_->allocate());
    cache_->release(old);
    cache_->copy_slots(pages_.back(), 0, old, 0, slots() % SPW_PAGE_SLOTS);
  }
  chain_.insert(chain_.end(), chain.begin(), chain.end());
  branches_.insert(branches_.end(), branches.begin(), branches.end());
  while (pages_.size() < pages_for(slots())) pages_.push_back(cache_->allocate());
}

size_t common_prefix(std::span<const Token> one, std::span<const Token> other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

}  // namespace spillway
