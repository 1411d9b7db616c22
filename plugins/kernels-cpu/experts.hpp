// `experts`. The choices are sorted by expert and cut into batches, each a few projections. All
// threads share the rows of every batch, in one job: first the gates and ups, then the downs.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>

#include "math.hpp"
#include "pool.hpp"

namespace cpu {

class Experts {
 public:
  Experts(const Math& math, Pool& pool) : math_(math), pool_(pool) {}
  ~Experts() { pool_.finish(); }

  static uint64_t scratch_bytes(const spw_operation& operation);
  // Leaves its last job running, until the pool's `finish`.
  void start(const spw_operation& operation, void* scratch);

 private:
  // One job takes at most this many choices, which bounds the scratch.
  static constexpr uint64_t job_choices = 512;

  // An operation, and its places in the scratch. It keeps no pointer into the operation.
  struct Call {
    Call(const spw_operation& operation, void* scratch);

    const spw_operand& at(size_t index) const { return operands[index]; }
    void* const* addresses(uint64_t expert) const {
      return row_of<void* const>(at(SPW_EXPERTS_TABLE), expert);
    }
    bool present(uint64_t expert) const { return addresses(expert)[0] != nullptr; }
    std::span<const int32_t> choices_of(uint64_t token) const {
      const spw_operand& choices = at(SPW_EXPERTS_CHOICES);
      return {row_of<const int32_t>(choices, token), choices.columns};
    }

    std::array<spw_operand, SPW_EXPERTS_DOWN_SCALE + 1> operands;
    Packing norm;
    Packing glu;  // with a row for each choice of the job
    // For each sorted choice, from the job's first one on.
    uint32_t* out_rows;
    uint32_t* tokens;
    uint64_t scratch_bytes = 0;
  };

  // Sorted choices of one expert.
  struct alignas(cache_line_bytes) Batch {
    uint64_t expert = 0;
    Range choices;
    // Its units of gate and up that are not done, and one more until their product is packed.
    alignas(cache_line_bytes) std::atomic<uint64_t> pending = 0;
  };

  // The units are each batch's gate and up, and then each batch's down.
  struct ExpertJob {
    void operator()(Range units) const;

    Experts& experts;
    const Call& call;
    uint64_t batches;
    uint64_t inner_rows, inner_units;  // in a unit of gate or up, and in one of those matrices
    uint64_t down_rows, down_units;
  };

  void sort_choices(const Call& call);
  void pack_tokens(const Call& call);
  void start_job(const Call& call, uint64_t batches);
  // These take the units that lie in the first one's matrix, and return how many that is.
  uint64_t project_inner(const ExpertJob& job, Range units);
  uint64_t project_down(const ExpertJob& job, Range units);
  Projection projection(const Call& call, const Batch& batch, size_t matrix) const;

  const Math& math_;
  Pool& pool_;
  std::optional<Call> call_;
  std::optional<ExpertJob> job_;
  std::array<uint32_t, SPW_MOST_EXPERTS + 1> ends_{};  // of each expert's sorted choices
  std::array<Batch, job_choices> batches_;
};

}  // namespace cpu
