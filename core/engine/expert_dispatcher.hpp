// Carries out a layer's routed experts: on the device where they are or can soon be, else on the
// host.
#pragma once

#include "engine/model_memory.hpp"
#include "engine/pass_inputs.hpp"
#include "engine/program.hpp"
#include "tiers/expert_split.hpp"

namespace spillway {

// Each expert counts once for each pass that chooses it. Nothing is counted while all are in VRAM,
// since the routing then never leaves the device.
struct ExpertTotals {
  uint64_t chosen = 0;
  uint64_t hits = 0;           // were on the device already
  uint64_t fetched_ahead = 0;  // were there, or on their way, only through the look-ahead
  std::vector<bool> touched;   // for each expert, or empty
};

// What the experts of one pass added to its program's own figures.
struct ExpertTraffic {
  TierBytes bytes;
  Traffic traffic;
  double host_seconds = 0;
  double read_seconds = 0;
};

class ExpertDispatcher {
 public:
  struct Scratch {
    std::span<std::byte> device;
    std::span<std::byte> host;
  };

  ExpertDispatcher(Runtime& runtime, ModelMemory& memory);

  // The operand SPW_EXPERTS_TABLE of all layers together.
  std::byte* device_table() const { return device_table_.data(); }
  // Before each pass, under its plan. Returns whether it had to load experts.
  bool prepare();
  void run(const Program::Routed& stage, const Scratch& scratch, ExpertTotals& totals);
  ExpertTraffic take_traffic();

 private:
  using Addresses = ExpertMemory::Parts;

  void ask_for_routing(const Program::Routed& stage);
  void ask_for_guesses(const Program::Routed& stage, std::span<std::byte> scratch);
  void count_demand(ExpertTotals& totals);
  void run_on_device(const Program::Routed& stage, std::span<const ExpertId> ids,
                     std::span<std::byte> scratch);
  void follow_advice(const Program::Routed& stage);
  void list_likely(const ExpertLayer& next);
  void fetch_ahead(const ExpertLayer& layer, const spw_expert_advice& advice);
  void start_on_host(const Program::Routed& stage, std::span<const ExpertId> ids,
                     std::span<std::byte> scratch);
  double finish_on_host();
  double run_on_host(const Program::Routed& stage, std::span<const ExpertId> ids,
                     std::span<std::byte> scratch);
  void upload_results(const Program::Routed& stage, std::span<const ExpertId> ids);
  void fill_table(std::span<Addresses> table, Tier tier, std::span<const ExpertId> ids) const;
  void upload_whole_table();

  Runtime& runtime_;
  ModelMemory& memory_;
  ExpertCache& cache_;
  KernelSet& device_;
  bool host_works_in_background_;
  ExpertSplit split_;
  Region device_table_;
  PinnedBuffer staged_tables_;
  PinnedBuffer routing_;
  PinnedBuffer guessing_;
  Event routed_;
  Event guessed_;
  uint64_t plan_number_ = 0;
  uint64_t steps_ = 1;
  std::vector<uint64_t> fetched_for_;  // the step that the look-ahead last brought each for
  ExpertTraffic traffic_;

  // Of the layer in progress.
  const ExpertLayer* layer_ = nullptr;
  std::span<const uint32_t> choices_;
  std::span<const uint32_t> guesses_;
  std::vector<uint32_t> demand_;
  std::vector<WantedExpert> wanted_;
  std::vector<ExpertId> ids_;
  std::vector<ExpertId> likely_;
  std::vector<ExpertId> advised_;
  std::vector<ExpertId> ahead_;
  std::vector<Addresses> host_table_;
  uint64_t host_start_ns_ = 0;
  std::vector<size_t> rows_;
};

}  // namespace spillway
