#include "weights/tile_stream.hpp"

#include <algorithm>

namespace spillway {

void TileStream::begin_pass(const Route& route) {
  if (!ahead_.empty() && ahead_ != route) stop();
  if (route.empty()) return;
  const auto drop_used = [&](auto& list) {
    list.erase(list.begin(), list.begin() + static_cast<ptrdiff_t>(used_));
  };
  drop_used(queue_.tiles);
  drop_used(queue_.devices);
  for (size_t& position : copied_to_.values) position = less(position, used_);
  for (size_t* position : {&staged_, &copied_, &read_, &copy_limit_, &read_limit_, &used_}) {
    *position -= used_;
  }
  if (ahead_.empty()) queue_ = route;
  // Loading runs at full speed whatever the policy, and ends with the pass.
  loading_ = !std::ranges::all_of(route.tiles, [&](TileId tile) { return store_.settled(tile); });
  ahead_ = loading_ ? Route() : route;
  std::ranges::copy(ahead_.tiles, std::back_inserter(queue_.tiles));
  std::ranges::copy(ahead_.devices, std::back_inserter(queue_.devices));
  ask_policy();
}

void TileStream::ask_policy() {
  const auto coming = std::span(queue_.tiles).subspan(used_);
  spw_fetch_advice advice{.read = coming.size(), .copy = coming.size()};
  if (policy_ != nullptr && !loading_) {
    advice = policy_->fetch(coming, read_ - used_, copied_ - used_);
  }
  copy_limit_ = std::max(copy_limit_, used_ + advice.copy);
  read_limit_ = std::max({read_limit_, copy_limit_, used_ + advice.read});
  advance();
}

// Only the tile that the pass has reached is worth holding up this thread.
bool TileStream::request(size_t position, Tier tier) {
  return (position == used_ || !store_.is_held_up(id(position), tier)) &&
         store_.request(id(position), tier);
}

// Each link runs ahead by itself, or a slow one would start its tiles too late.
void TileStream::copy_what_is_read() {
  const size_t end = std::min(read_, copy_limit_);
  copied_ = end;
  for (size_t device = 0; device < store_.devices().size(); ++device) {
    size_t& next = copied_to_[device];
    while (next < end && (queue_.devices[next] != device || request(next, Tier::device))) ++next;
    copied_ = std::min(copied_, next);
  }
}

void TileStream::advance() {
  for (size_t before = SIZE_MAX; std::exchange(before, staged_ + read_) != staged_ + read_;) {
    for (; read_ < read_limit_ && !under_way_[queue_.tiles[read_]]; ++read_) {
      store_.aim(id(read_), queue_.devices[read_]);
      const bool needs_ram = !store_.holds(id(read_), Tier::device) && !store_.skips_ram(id(read_));
      if (needs_ram && !request(read_, Tier::ram)) break;
      under_way_[queue_.tiles[read_]] = true;
    }
    copy_what_is_read();
    // Once its copy is queued: the next read into the slot waits for that.
    for (; staged_ < copied_ && store_.slot(id(staged_), Tier::device).ready(); ++staged_) {
      store_.leave_ring(id(staged_), Tier::ram);
    }
  }
}

std::byte* TileStream::acquire() {
  if (copied_ == used_) {
    copy_limit_ = std::max(copy_limit_, used_ + 1);
    read_limit_ = std::max(read_limit_, copy_limit_);
    advance();
    if (copied_ == used_)
      fail("reads that have not returned hold the whole ring. Check the drive.");
  }
  const WeightId next = id(used_);
  store_.pin({&next, 1}, Tier::device);
  advance();
  return store_.slot(next, Tier::device).parts[0];
}

void TileStream::release() {
  const WeightId last = id(used_);
  store_.release({&last, 1}, Tier::device);
  store_.leave_ring(last, Tier::device);
  under_way_[queue_.tiles[used_++]] = false;
  ask_policy();
}

void TileStream::end_pass() {
  if (std::exchange(loading_, false)) store_.drop_spare_ram();
}

void TileStream::stop() {
  store_.abandon();
  queue_ = ahead_ = {};
  copied_to_ = {};
  loading_ = false;
  std::fill(under_way_.begin(), under_way_.end(), false);
  used_ = staged_ = copied_ = read_ = copy_limit_ = read_limit_ = 0;
}

}  // namespace spillway
