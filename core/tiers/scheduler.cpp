#include "tiers/scheduler.hpp"

#include <algorithm>

namespace spillway {

void Scheduler::begin_pass(const Route& route) {
  if (!ahead_.empty() && ahead_ != route) stop();
  if (route.empty()) return;
  loading_ = !all_settled(route);
  // Loading runs at full speed whatever the policy, and its stream ends with the pass.
  if (!stream_) stream_.emplace(store_, loading_ ? nullptr : policy_, timeline_);
  if (ahead_.empty()) stream_->append(route);
  ahead_.clear();
  if (!loading_) ahead_ = route;
  stream_->append(ahead_);
}

double Scheduler::end_pass() {
  if (!stream_) return 0;
  const double stalled = stream_->take_read_stall_seconds();
  if (ahead_.empty()) stop();
  if (loading_) store_.drop_spare_copies();
  return stalled;
}

void Scheduler::stop() {
  stream_.reset();
  ahead_.clear();
}

bool Scheduler::all_settled(const Route& route) const {
  return std::ranges::all_of(route, [&](TileId id) { return store_.settled(id); });
}

}  // namespace spillway
