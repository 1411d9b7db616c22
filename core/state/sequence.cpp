#include "state/sequence.hpp"

#include <algorithm>
#include <utility>

#include "base/units.hpp"

namespace spillway {

namespace {

constexpr std::array paged_kinds{StateKind::full, StateKind::windowed};

}  // namespace

Sequence::Sequence(KvCache& cache, std::span<const Token> chain, std::vector<Page> full,
                   std::vector<Page> window, Page state, uint32_t logged)
    : cache_(&cache),
      chain_(chain.begin(), chain.end()),
      full_(std::move(full)),
      recent_{std::move(window), std::move(state)} {
  if (recent_.state) recent_.settled = chain.size() - logged;
}

uint64_t Sequence::bytes() const {
  const auto held = [](const Page& page) { return static_cast<bool>(page); };
  const auto window = static_cast<uint64_t>(std::ranges::count_if(recent_.window, held));
  return cache_->shape().bytes({{{full_.size(), window, recent_.state ? 1U : 0U}}});
}

bool Sequence::reaches(const Recent& recent, size_t length) const {
  const size_t first = first_window_page(cache_->shape(), length);
  return length >= recent.settled && (first >= recent.window.size() || recent.window[first]);
}

void Sequence::trim(Recent& recent, size_t length) const {
  recent.window.resize(std::min(recent.window.size(), pages_for(length)));
  slide(recent, length);
}

void Sequence::slide(Recent& recent, size_t length) const {
  const size_t first = std::min(first_window_page(cache_->shape(), length), recent.window.size());
  std::fill_n(recent.window.begin(), first, Page());
}

size_t Sequence::resumable(size_t length) const {
  length = std::min(length, chain_.size());
  size_t longest = reaches(recent_, length) ? length : 0;
  for (const Checkpoint& checkpoint : checkpoints_) {
    const size_t part = std::min(length, checkpoint.length);
    if (reaches(checkpoint.recent, part)) longest = std::max(longest, part);
  }
  return longest;
}

void Sequence::truncate(size_t length) {
  length = resumable(length);
  for (const Checkpoint& checkpoint : checkpoints_) {
    if (!reaches(recent_, length) && checkpoint.length >= length) recent_ = checkpoint.recent;
  }
  if (length == 0) recent_ = {};
  std::erase_if(checkpoints_, [&](const Checkpoint& next) { return next.length > length; });
  chain_.resize(length);
  branches_.clear();
  full_.resize(std::min(full_.size(), pages_for(length)));
  trim(recent_, length);
}

Sequence Sequence::fork(size_t length) const {
  Sequence copy = *this;
  copy.truncate(length);
  return copy;
}

void Sequence::keep(std::span<const int32_t> path) {
  accept(path);
  end_pass();
}

void Sequence::accept(std::span<const int32_t> path) {
  const size_t root = chain_.size();
  // A path's branches come in rising order, so no slot is overwritten before it has moved.
  for (const int32_t branch : path) {
    const size_t from = root + branch;
    const size_t to = chain_.size();
    for (const StateKind kind : paged_kinds) {
      if (from == to || !cache_->shape().has(kind)) continue;
      pages(kind)[to / SPW_PAGE_SLOTS].copy_slots(
          to % SPW_PAGE_SLOTS, pages(kind)[from / SPW_PAGE_SLOTS], from % SPW_PAGE_SLOTS, 1);
    }
    chain_.push_back(branches_[branch].token);
  }
  branches_.clear();
  for (const StateKind kind : paged_kinds) {
    pages_of(kind).resize(std::min(pages(kind).size(), pages_for(chain_.size())));
  }
}

bool Sequence::must_copy_last_page(StateKind kind) const {
  return slots() % SPW_PAGE_SLOTS != 0 && pages(kind).back().shared();
}

PageCounts Sequence::pages_to_append(uint64_t tokens, size_t checkpoint, uint64_t at_once) const {
  PageCounts counts;
  for (const StateKind kind : paged_kinds) {
    if (!cache_->shape().has(kind)) continue;
    counts[kind] =
        pages_for(slots() + tokens) - pages(kind).size() + (must_copy_last_page(kind) ? 1 : 0);
  }
  if (tokens > at_once) {
    // Those of one chunk, of the window before it, and of a checkpoint's.
    const uint64_t held = pages_for(at_once) + 2 + 2 * (pages_for(cache_->shape().window) + 1);
    counts[StateKind::windowed] = std::min(counts[StateKind::windowed], held);
  }
  if (cache_->shape().has(StateKind::recurrent)) {
    const bool owns_state = recent_.state && !recent_.state.shared();
    counts[StateKind::recurrent] = (owns_state ? 0 : 1) + (checkpoint > 0 ? 1 : 0);
  }
  return counts;
}

bool Sequence::can_append(std::span<const Branch> branches) const {
  if (!cache_->shape().chains_only) {
    return branches_.size() + branches.size() <= most_branches;
  }
  auto last = static_cast<int32_t>(branches_.size()) - 1;
  return std::ranges::all_of(branches, [&](const Branch& next) { return next.parent == last++; }) &&
         last < SPW_MOST_LOGGED;
}

void Sequence::own_last_pages() {
  for (const StateKind kind : paged_kinds) {
    if (!cache_->shape().has(kind) || !must_copy_last_page(kind)) continue;
    Page& last = pages_of(kind).back();
    const Page old = std::exchange(last, cache_->pool(kind).allocate());
    last.copy_slots(0, old, 0, slots() % SPW_PAGE_SLOTS);
  }
  if (!full_.empty() && slots() % SPW_PAGE_SLOTS != 0) full_.back().fetch();
}

void Sequence::append(std::span<const Token> chain, std::span<const Branch> branches,
                      size_t checkpoint) {
  const KvShape& shape = cache_->shape();
  const uint64_t tokens = chain.size() + branches.size();
  own_last_pages();
  for (const StateKind kind : paged_kinds) {
    if (!shape.has(kind)) continue;
    std::vector<Page>& list = pages_of(kind);
    while (list.size() < pages_for(slots() + tokens)) list.push_back(cache_->pool(kind).allocate());
  }
  chain_.insert(chain_.end(), chain.begin(), chain.end());
  branches_.insert(branches_.end(), branches.begin(), branches.end());

  if (checkpoint > 0 && shape.needs_checkpoints()) {
    // The first stays, since other sequences are likeliest to share it.
    if (checkpoints_.size() == most_checkpoints) checkpoints_.pop_back();
    checkpoints_.push_back({checkpoint, {recent_.window}});
    trim(checkpoints_.back().recent, checkpoint);
  }
  if (shape.has(StateKind::recurrent)) append_state(tokens, checkpoint);
}

void Sequence::append_state(size_t tokens, size_t checkpoint) {
  PagePool& pool = cache_->pool(StateKind::recurrent);
  const auto past_settled = [&](size_t length) {
    return static_cast<int32_t>(length - recent_.settled);
  };
  recurrence_ = {.token_count = static_cast<int32_t>(tokens),
                 .source = recent_.state ? recent_.state.place() : -1,
                 .logged = past_settled(slots() - tokens),
                 .settled = past_settled(chain_.size()),
                 .snapshot = -1};
  if (!recent_.state || recent_.state.shared()) {
    source_state_ = std::exchange(recent_.state, pool.allocate());
  }
  recurrence_.target = recent_.state.place();
  if (checkpoint > 0) {
    Recent& saved = checkpoints_.back().recent;
    saved.state = pool.allocate();
    saved.settled = checkpoint;
    recurrence_.snapshot = saved.state.place();
    recurrence_.snapshot_after = past_settled(checkpoint);
  }
  recent_.settled = chain_.size();
}

void Sequence::end_pass() {
  source_state_ = {};
  slide(recent_, chain_.size());
}

size_t first_window_page(const KvShape& shape, size_t length) {
  return less(length + 1, shape.window) / SPW_PAGE_SLOTS;
}

size_t common_prefix(std::span<const Token> one, std::span<const Token> other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

}  // namespace spillway
