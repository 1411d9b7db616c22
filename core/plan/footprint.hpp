// What a model needs of a device besides its weights, and so what a budget allows.
#pragma once

#include "plan/kv_layout.hpp"
#include "plan/pass_shape.hpp"
#include "plan/planner.hpp"
#include "plan/tiling.hpp"
#include "plugin/pipeline.hpp"

namespace spillway {

struct Demand {
  uint64_t bytes = 0;  // device memory for all but weights and the ring
  uint64_t kv_bytes = 0;
  uint64_t kv_bytes_per_token = 0;
  uint64_t workspace_bytes = 0;
};

// Device memory that a draft model takes out of the same budget, at its fullest.
struct DraftShare {
  uint64_t fixed_bytes = 0;
  const KvShape* kv = nullptr;
};

// The weights of a draft model or head, which are all on the device.
struct ResidentDraft {
  Budgets budgets;  // the most that it may take: half of the main model's
  Plan plan;
  uint64_t device_bytes = 0;
  uint64_t ram_bytes = 0;  // that they pass through on their way
};

struct Limits {
  uint64_t pass_tokens = 0;
  uint64_t pass_outputs = 0;
  PassShape largest;
  uint64_t workspace_bytes = 0;  // of that shape
  // With every weight streamed: the KV cache on the device, and the longest sequence that it holds.
  uint64_t cache_bytes = 0;
  uint64_t resident_context = 0;
  // The RAM that it may overflow to, and the longest sequence then.
  uint64_t overflow_bytes = 0;
  uint64_t context = 0;
  uint64_t draft_cache_bytes = 0;
};

class Footprint {
 public:
  using WorkspaceBytes = std::function<uint64_t(const Footprint&, const PassShape&)>;
  Footprint(const Model& model, std::vector<StepNeeds> steps, const Pipeline& pipeline,
            WorkspaceBytes workspace_bytes);

  const Model& model() const { return model_; }
  std::span<const StepNeeds> steps() const { return steps_; }
  const Tiling& tiling() const { return tiling_; }
  const KvShape& kv() const { return kv_; }
  uint64_t vector_bytes() const { return vector_bytes_; }
  // The vectors, and then the table of the experts' addresses.
  uint64_t fixed_bytes() const { return vector_bytes_ + expert_table_bytes(tiling_.experts); }

  uint64_t workspace_bytes(const PassShape& shape) const { return workspace_bytes_(*this, shape); }
  Demand demand(uint64_t workspace_bytes, const PageCounts& pages) const;
  // With what each secondary device has left for weights.
  Budgets beside_secondary_workspaces(Budgets budgets, uint64_t workspace_bytes) const;
  // Of one pass that ends a sequence of `context` tokens.
  KvLayout chain_layout(uint64_t tokens, uint64_t context, const Limits& limits) const;
  Demand chain_demand(uint64_t tokens, uint64_t context, const Limits& limits) const;

  // Refuses a budget that is too small for one token.
  Limits limits(const Budgets& budgets, uint64_t pass_tokens, uint64_t context,
                const DraftShare& draft) const;
  // The same, with a context that goes on in RAM.
  Limits with_overflow(Limits limits, const Budgets& budgets) const;
  ResidentDraft as_draft(const Budgets& main) const;

 private:
  PageNeeds chain_needs(uint64_t tokens, uint64_t context) const;

  const Model& model_;
  std::vector<StepNeeds> steps_;
  WorkspaceBytes workspace_bytes_;
  Tiling tiling_;
  KvShape kv_;
  uint64_t vector_bytes_ = 0;
};

}  // namespace spillway
