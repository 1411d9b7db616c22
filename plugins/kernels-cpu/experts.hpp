// `experts`. The choices are sorted by expert and cut into batches, each a few projections. All
// threads share the rows of every batch, in one job: first the gates and ups, then the downs.
#pragma once

#include <array>
#include <atomic>

#include "math.hpp"
#include "pool.hpp"

namespace cpu {

class Experts {
 public:
  Experts(const Math& math, Pool& pool) : math_(math), pool_(pool) {}

  static uint64_t scratch_bytes(const spw_operation& operation);
  void run(const spw_operation& operation, void* scratch);

 private:
  // One job takes at most this many choices, which bounds the scratch.
  static constexpr uint64_t wave_choices = 512;

  struct Call;

  // Sorted choices of one expert.
  struct alignas(cache_line_bytes) Batch {
    uint64_t expert = 0;
    Range choices;
    // Its units of gate and up that are not done, and one more until their product is packed.
    alignas(cache_line_bytes) std::atomic<uint64_t> pending = 0;
  };

  // The units are each batch's gate and up, and then each batch's down.
  struct Wave {
    const Call& call;
    uint64_t batches;
    uint64_t inner_rows, inner_units;  // in a unit of gate or up, and in one of those matrices
    uint64_t down_rows, down_units;
  };

  void sort_choices(const Call& call);
  void pack_tokens(const Call& call);
  void run_wave(const Call& call, uint64_t batches);
  // These take the units that lie in the first one's matrix, and return how many that is.
  uint64_t project_inner(const Wave& wave, Range units);
  uint64_t project_down(const Wave& wave, Range units);
  Projection projection(const Call& call, const Batch& batch, size_t matrix) const;

  const Math& math_;
  Pool& pool_;
  std::array<uint32_t, SPW_MOST_EXPERTS + 1> ends_{};  // of each expert's sorted choices
  std::array<Batch, wave_choices> batches_;
};

}  // namespace cpu
