// What a model needs of a device besides its weights, and so what a budget allows.
#pragma once

#include "engine/operation_writer.hpp"
#include "plugin/pipeline.hpp"
#include "tiers/prefetch_policy.hpp"

namespace spillway {

inline constexpr uint64_t most_pass_sequences = 256;

// Device memory that a draft model takes out of the same budget, at its fullest.
struct Guest {
  uint64_t fixed_bytes = 0;
  const KvShape* kv = nullptr;
};

struct Limits {
  uint64_t pass_tokens = 0;
  uint64_t pass_outputs = 0;
  uint64_t workspace_bytes = 0;  // of the largest pass
  // With every weight streamed: the KV cache, and the longest sequence that it holds.
  uint64_t cache_bytes = 0;
  uint64_t context = 0;
  uint64_t guest_cache_bytes = 0;
};

class Footprint {
 public:
  // Refuses a model with an operation that the kernel set does not carry out.
  Footprint(const Model& model, const KernelSet& kernels, const Pipeline& pipeline);

  const Model& model() const { return model_; }
  const Tiling& tiling() const { return tiling_; }
  const KvShape& kv() const { return kv_; }
  uint64_t vector_bytes() const { return vector_bytes_; }

  uint64_t workspace_bytes(const PassShape& shape) const;
  // For a kernel set that computes only projections and experts.
  uint64_t projection_workspace_bytes(const KernelSet& kernels, const PassShape& shape) const;
  Demand demand(uint64_t workspace_bytes, const PageCounts& pages) const;
  // Of one pass that ends a sequence of `context` tokens.
  Demand chain_demand(uint64_t tokens, uint64_t context) const;

  // Refuses a budget that is too small for one token.
  Limits limits(const Budgets& budgets, uint64_t pass_tokens, uint64_t context,
                const Guest& guest) const;

 private:
  uint64_t fixed_bytes() const;
  using Visit = std::function<void(const spw_operation&)>;
  void visit_projections(const OperationWriter& writer, const Visit& visit) const;
  void visit_all(const OperationWriter& writer, const Visit& visit) const;

  const Model& model_;
  const KernelSet& kernels_;
  Tiling tiling_;
  KvShape kv_;
  uint64_t vector_bytes_ = 0;
};

}  // namespace spillway
