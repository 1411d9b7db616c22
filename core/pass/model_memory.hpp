// A model's share of the device. The KV cache and the workspace take what they need from the
// resident weights, and give it back.
#pragma once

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
  uint64_t cpu_expert_tokens = most_narrow_tokens;  // in a pass that the CPU has buffers for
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
  std::span<std::byte> workspace() const { return {workspace_.data(), workspace_.size()}; }
  std::span<float* const> vectors() const { return vector_addresses_; }
  // The operand SPW_EXPERTS_TABLE of all layers together.
  std::byte* expert_table() const { return fixed_.data() + footprint_.vector_bytes(); }
  // Counts the plans so far, since what was worked out for one does not hold for the next.
  uint64_t plan_number() const { return plan_number_; }

  // What the planner and the prefetch policy would make of these.
  Plan plan_for(const Weights& weights, const Budgets& budgets, const Bandwidths& bandwidths,
                const Demand& demand);
  // Once, when a plan first reads in every pass: takes the streaming plugin, and measures the
  // drive. Returns whether it did.
  bool prepare_drive(const Plan& plan);
  // Before each pass. A new shape may have the driver allocate, so free memory is checked for it.
  void fit(uint64_t workspace_bytes, const PageNeeds& needs, bool new_shape);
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
    uint64_t demand = 0;  // that it was worked out for
    uint64_t usual = 0;
    uint64_t most = 0;
  };

  StateRoom weigh_state_room(uint64_t demand) const;
  uint64_t choose_workspace(uint64_t needed);
  PageCounts choose_pages(const PageCounts& needed) const;
  KvLayout choose_layout(const PageNeeds& needs) const;
  uint64_t overflow_bytes(const KvLayout& layout) const;
  void arrange(uint64_t workspace_bytes, const KvLayout& layout);
  void try_to_arrange(uint64_t workspace_bytes, const KvLayout& layout, uint64_t& wanted);
  void upload_vectors();

  Runtime& runtime_;
  Device* device_;
  const Footprint& footprint_;
  Allowance allowance_;
  CostModel costs_;
  std::optional<PrefetchPolicy> policy_;
  Lease fixed_;
  Lease workspace_;
  KvCache cache_;
  WeightStore store_;
  ExpertCache experts_;
  TileStream stream_;
  std::vector<float*> vector_addresses_;

  uint64_t plan_number_ = 0;
  uint64_t passes_ = 0;
  std::optional<uint64_t> arranged_for_;  // the device's bytes; empty after a failure
  std::optional<StateRoom> state_room_;
  uint64_t state_ram_ = 0;
  uint64_t arranged_state_ram_ = 0;
  uint64_t arranged_draft_bytes_ = 0;
  uint64_t small_passes_ = 0;
  uint64_t small_pass_bytes_ = 0;  // the most that those needed
};

}  // namespace spillway
