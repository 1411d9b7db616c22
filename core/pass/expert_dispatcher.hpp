// Carries out a layer's routed experts as they arrive: on the device where they are or can soon be,
// else on the CPU.
#pragma once

#include "pass/expert_split.hpp"
#include "pass/model_memory.hpp"
#include "pass/pass_inputs.hpp"
#include "pass/program.hpp"

namespace spillway {

class ExpertDispatcher {
 public:
  struct Scratch {
    std::span<std::byte> device;
    std::span<std::byte> cpu;
  };

  ExpertDispatcher(Runtime& runtime, ModelMemory& memory);

  // Before each pass, under its plan. Returns whether it had to load experts.
  bool prepare();
  // Adds to the totals' figures of experts, bytes, traffic and CPU time.
  void run(const Program::Routed& stage, const Scratch& scratch, ExpertTotals& experts,
           PassTotals& totals);

 private:
  void ask_for_routing(const Program::Routed& stage);
  void ask_for_guesses(const Program::Routed& stage, std::span<std::byte> scratch);
  void count_demand(ExpertTotals& experts, PassTotals& totals);
  // Returns the CPU's time.
  double compute(const Program::Routed& stage, const Scratch& scratch);
  void take_arrived(Tier tier);
  void wait_for_one();
  void run_on_device(const Program::Routed& stage, std::span<std::byte> scratch);
  void start_on_cpu(const Program::Routed& stage, std::span<std::byte> scratch);
  void follow_advice(const Program::Routed& stage);
  void list_likely(const ExpertLayer& next);
  void fetch_ahead(const ExpertLayer& layer, const spw_expert_advice& advice);
  void upload_results(const Program::Routed& stage, std::span<const ExpertId> ids);
  void fill_table(std::span<Parts> table, Tier tier) const;

  Runtime& runtime_;
  ModelMemory& memory_;
  WeightStore& store_;
  ExpertCache& cache_;
  KernelSet& device_;
  bool cpu_works_in_background_;
  ExpertSplit split_;
  PinnedBuffer staged_tables_;
  PinnedBuffer routing_;
  PinnedBuffer guessing_;
  Event routed_;
  Event guessed_;
  uint64_t plan_number_ = 0;
  uint64_t steps_ = 1;
  std::vector<uint64_t> fetched_for_;  // the step that the look-ahead last brought each for

  // Of the layer in progress.
  const ExpertLayer* layer_ = nullptr;
  std::span<const uint32_t> choices_;
  std::span<const uint32_t> guesses_;
  std::vector<uint32_t> demand_;
  std::vector<WantedExpert> wanted_;
  std::vector<ExpertId> ids_;
  // By the tier that they are computed from: those still to come, and those that are being
  // computed.
  Per<Tier, 2, std::vector<ExpertId>> left_;
  Per<Tier, 2, std::vector<ExpertId>> group_;
  size_t device_groups_ = 0;
  std::vector<ExpertId> likely_;
  std::vector<ExpertId> advised_;
  std::vector<ExpertId> ahead_;
  std::vector<Parts> cpu_table_;
  uint64_t cpu_start_ns_ = 0;
  std::vector<size_t> rows_;
};

}  // namespace spillway
