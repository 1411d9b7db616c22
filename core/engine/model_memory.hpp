// A model's share of the device. The KV cache and the workspace take what they need from the
// resident tiles, and give it back.
#pragma once

#include "engine/footprint.hpp"
#include "engine/runtime.hpp"
#include "tiers/expert_cache.hpp"
#include "tiers/scheduler.hpp"

namespace spillway {

struct Allowance {
  Budgets budgets;
  Limits limits;
  Roads roads;  // zeros where nothing depends on them
};

class ModelMemory {
 public:
  ModelMemory(Runtime& runtime, const Footprint& footprint, Storage& storage, Allowance allowance);

  const Allowance& allowance() const { return allowance_; }
  TileStore& store() { return store_; }
  Scheduler& scheduler() { return scheduler_; }
  ExpertCache& experts() { return experts_; }
  PrefetchPolicy* policy() { return policy_ ? &*policy_ : nullptr; }
  KvCache& cache() { return cache_; }
  std::span<std::byte> workspace() const { return {workspace_.data(), workspace_.size()}; }
  std::span<float* const> vectors() const { return vector_addresses_; }
  // Counts the plans so far, since what was worked out for one does not hold for the next.
  uint64_t plan_number() const { return plan_number_; }

  // What the planner and the prefetch policy would make of these.
  Plan plan_for(const Allowance& allowance, const Demand& demand);

  // Before each pass.
  void fit(uint64_t workspace_bytes, const PageCounts& needed);
  // From now on, this model's device memory comes out of the other's budget.
  void become_guest_of(ModelMemory& other) { landlord_ = &other; }

 private:
  uint64_t choose_workspace(uint64_t needed);
  PageCounts choose_pages(const PageCounts& needed) const;
  void rearrange(uint64_t workspace_bytes, const PageCounts& pages);
  void host_guest(uint64_t bytes);
  void upload_vectors();

  KernelSet& device_;
  const Footprint& footprint_;
  Allowance allowance_;
  std::optional<PrefetchPolicy> policy_;
  Region vectors_;
  Region workspace_;
  KvCache cache_;
  TileStore store_;
  ExpertCache experts_;
  Scheduler scheduler_;
  std::vector<float*> vector_addresses_;

  ModelMemory* landlord_ = nullptr;
  uint64_t guest_bytes_ = 0;
  uint64_t plan_number_ = 0;
  bool arranged_ = false;
  uint64_t small_passes_ = 0;
  uint64_t small_pass_bytes_ = 0;  // the most that those needed
};

}  // namespace spillway
