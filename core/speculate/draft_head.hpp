// A model's own draft head. It is on the device only while it pays, and while the main model can
// spare the room.
#pragma once

#include "speculate/head_context.hpp"

namespace spillway {

class DraftHead {
 public:
  // In a larger batch, a pass is too full for guesses to pay.
  static constexpr size_t most_requests = 4;

  // Refuses a head that would take more than half of the device. Its RAM comes out of `main`.
  DraftHead(Runtime& runtime, Footprint footprint, DriveQueue& drive, Budgets& main);
  ~DraftHead();

  // After a pass of the main model, with the states of a request's tokens from `position` on.
  bool wants_states(Executor& main, uint64_t request);
  void add_states(uint64_t request, size_t position, std::span<const float> states);
  void forget(uint64_t request) { contexts_.erase(request); }
  void forget_all() { contexts_.clear(); }
  HeadContext* context_of(uint64_t request);

  // Calls `use` with its executor, unless there is no room for that. A failure costs only guesses.
  void run(Executor& main, const std::function<void(Executor&)>& use);
  // The share of a plain pass's time that the weights which it has displaced cost.
  double rent() const { return rent_; }
  // Gives its memory back, for long enough that loading it again costs little.
  void rest();
  bool is_loaded() const { return executor_.has_value(); }

 private:
  double main_seconds(Executor& main, uint64_t tokens, uint64_t head_bytes) const;
  bool has_room(Executor& main) const;
  bool may_pay(Executor& main);
  void load();
  void unload();

  Runtime& runtime_;
  Footprint footprint_;
  DriveQueue& drive_;
  Allowance allowance_{.role = Allowance::Role::draft};
  Plan whole_;
  uint64_t most_bytes_ = 0;  // of the device

  std::optional<Executor> executor_;
  std::map<uint64_t, HeadContext> contexts_;
  bool running_ = false;
  bool welcome_ = false;
  double rent_ = 0;
  double load_seconds_ = 0;
  double rest_seconds_ = 0;
  uint64_t rest_start_ns_ = 0;
};

}  // namespace spillway
