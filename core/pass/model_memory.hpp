// A model's share of the devices. The KV cache and the workspace take what they need from the
// resident weights, and give it back.
#pragma once

#include <map>

#include "pass/device_buffers.hpp"
#include "pass/runtime.hpp"
#include "state/kv_cache.hpp"
#include "weights/expert_cache.hpp"
#include "weights/tile_stream.hpp"

namespace spillway {

struct Allowance {
  // Only the main model may take the streaming plugin, and a draft's memory comes out of its
  // budget.
  enum class Role { main, draft, probe };

  Budgets budgets;
  Limits limits;
  Bandwidths bandwidths;  // zeros where nothing depends on them
  Role role = Role::main;
  uint64_t cpu_tokens = 0;   // in a wide pass that the CPU has buffers for
  uint64_t relay_bytes = 0;  // of RAM, where there are secondary devices
  size_t device = 0;         // the one of a draft. The main model has them all
};

class ModelMemory {
 public:
  ModelMemory(Runtime& runtime, const Footprint& footprint, DriveQueue& drive, Allowance allowance);
  ~ModelMemory();

  const Allowance& allowance() const { return allowance_; }
  CostModel& costs() { return costs_; }
  // For plans that may read more: a drive that was not measured is taken to be a usual one.
  CostModel costs_with_drive() const;
  WeightStore& store() { return store_; }
  TileStream& stream() { return stream_; }
  ExpertCache& experts() { return experts_; }
  PrefetchPolicy* policy() { return policy_ ? &*policy_ : nullptr; }
  KvCache& cache() { return cache_; }
  Device& device() const { return *devices_[0]; }
  const DeviceBuffers& buffers(size_t device = 0) const { return buffers_[device]; }
  // Pinned RAM, laid out as a workspace, through which activations go from one device to another.
  std::byte* relay() const { return relay_ ? relay_->data() : nullptr; }
  // With what is left of each secondary device beside a workspace of that size.
  Budgets budgets_beside(uint64_t workspace_bytes) const;
  // Counts the plans so far, since what was worked out for one does not hold for the next.
  uint64_t plan_number() const { return plan_number_; }

  // What the planner and the prefetch policy would make of these.
  Plan plan_for(const Weights& weights, const Budgets& budgets, const Bandwidths& bandwidths,
                const Demand& demand);
  // Once, when a plan first reads in every pass: takes the streaming plugin, and measures the
  // drive. Returns whether it did.
  bool prepare_drive(const Plan& plan);
  // Before each pass. A new shape may have the driver allocate, so free memory is checked for it.
  // A secondary device needs only the workspace of a span's largest chunk.
  void fit(uint64_t workspace_bytes, uint64_t chunk_bytes, const PageNeeds& needs, bool new_shape);
  // Between passes, for pages that come back from another tier.
  void back_pages(const PageCounts& needed);

  // The RAM that idle conversations and the overflow may take together, beside a KV cache of that
  // size. They get `least` whatever it costs the weights, as long as there is a plan.
  uint64_t state_ram_room(uint64_t kv_bytes, uint64_t least = 0);
  // What idle conversations have, or are about to take. The weights make way at once, and come back
  // in a pass.
  void set_state_ram(uint64_t bytes);

 private:
  struct StateRoom {
    uint64_t usual = 0;
    uint64_t most = 0;
  };

  StateRoom weigh_state_room(uint64_t demand) const;
  uint64_t choose_workspace(uint64_t needed);
  PageCounts choose_pages(const PageCounts& needed) const;
  KvLayout choose_layout(const PageNeeds& needs) const;
  uint64_t overflow_bytes(const KvLayout& layout) const;
  void arrange(uint64_t workspace_bytes, const KvLayout& layout);
  void try_to_arrange(uint64_t workspace_bytes, const KvLayout& layout,
                      PerDevice<uint64_t>& wanted);
  uint64_t secondary_workspace(uint64_t workspace_bytes) const;
  // Of all devices together: what other programs have left of the budgets, and the drafts' shares.
  uint64_t available_bytes() const;
  uint64_t draft_bytes() const;
  uint64_t workspace_size() const { return buffers_[0].workspace().size(); }

  Runtime& runtime_;
  Devices devices_;
  const Footprint& footprint_;
  Allowance allowance_;
  CostModel costs_;
  std::optional<PrefetchPolicy> policy_;
  std::deque<DeviceBuffers> buffers_;
  std::optional<Pages> relay_;
  KvCache cache_;
  WeightStore store_;
  ExpertCache experts_;
  TileStream stream_;

  uint64_t plan_number_ = 0;
  uint64_t passes_ = 0;
  uint64_t chunk_bytes_ = 0;
  uint64_t arranged_secondary_bytes_ = 0;
  std::optional<uint64_t> arranged_for_;  // the available bytes; empty after a failure
  // By the demand on all devices, and what they have. Each request passes through the same few.
  std::map<std::pair<uint64_t, uint64_t>, StateRoom> state_rooms_;
  uint64_t state_ram_ = 0;
  uint64_t arranged_state_ram_ = 0;
  uint64_t arranged_draft_bytes_ = 0;
  uint64_t small_passes_ = 0;
  uint64_t small_pass_bytes_ = 0;  // the most that those needed
};

}  // namespace spillway
