// Carries out operations: cuts each into units of work and shares them among the threads.
#pragma once

#include <span>
#include <vector>

#include "experts.hpp"
#include "math.hpp"
#include "pool.hpp"

namespace cpu {

class Runner {
 public:
  Runner(const Math& math, uint64_t threads) : math_(math), pool_(threads), experts_(math, pool_) {}

  const char* instructions() const { return math_.name; }
  uint64_t threads() const { return pool_.threads(); }
  static uint64_t scratch_bytes(const spw_operation& operation);
  // Returns false if it ends with `experts`, which then go on until `finish`.
  bool run(std::span<const spw_operation> operations, void* scratch);
  void finish() { pool_.finish(); }

 private:
  struct QueuedProjection {
    Projection job;
    uint64_t unit_rows;
    uint64_t batch_size;   // tokens
    uint64_t batch_units;  // those of one batch of tokens
    Range units;
  };

  void embed(const spw_operation& operation);
  void select(const spw_operation& operation);
  void scatter(const spw_operation& operation);
  void top_k(const spw_operation& operation);
  void pack(const spw_operation& operation, Packing::Kind kind);
  void blend(const spw_operation& operation);
  void route(const spw_operation& operation);
  void mix(const spw_operation& operation);
  void delta_net(const spw_operation& operation, void* scratch);
  void streams(const spw_operation& operation);
  void project_heads(const spw_operation& operation, void* scratch);
  void queue_projection(const Projection& job);
  void run_projections();
  void project_units(Range units) const;

  const Math& math_;
  Pool pool_;
  Experts experts_;
  std::vector<QueuedProjection> projections_;  // neighbours, which make one job
};

}  // namespace cpu
