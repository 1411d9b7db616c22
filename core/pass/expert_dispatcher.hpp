// Carries out a layer's routed experts as they arrive: on a device where they are or can soon be,
// else on the CPU.
#pragma once

#include "pass/early_routing.hpp"
#include "pass/expert_relay.hpp"
#include "pass/expert_split.hpp"
#include "pass/routing_record.hpp"
#include "weights/expert_loader.hpp"
#include "weights/read_ahead.hpp"

namespace spillway {

class ExpertDispatcher {
 public:
  struct Scratch {
    std::span<std::byte> device;
    std::span<std::byte> cpu;
  };

  ExpertDispatcher(Runtime& runtime, ModelMemory& memory);

  // Whether the routing leaves the device under the present plan.
  bool sees_routing() const {
    return record_ || store_.plan().caches_experts() || store_.plan().has_secondary_experts();
  }
  // Under the pass's plan. Returns whether it had to load experts.
  bool begin_pass();
  // Adds to `experts`, and to the bytes, the traffic and the CPU's time in `totals`.
  void run(const Program::Routed& stage, const Scratch& scratch, ExpertTotals& experts,
           PassTotals& totals);
  void end_pass();
  void finish_loading() { loader_.finish(); }

 private:
  void upload_whole_table();
  void ask_for_routing(const Program::Routed& stage);
  void count_demand();
  void count_hits(ExpertTotals& experts, PassTotals& totals) const;
  ExpertCache::Stay choose_stay(const Program::Routed& stage) const;
  void start_reads(const Program::Routed& stage, ExpertTotals& experts);
  void begin_split();
  void divide(const Program::Routed& stage);
  // Returns the CPU's time.
  double compute(const Program::Routed& stage, const Scratch& scratch, ExpertTotals& experts);
  void take_arrived(Tier tier);
  void wait_for_one();
  void sweep(const Program::Routed& stage);
  void fetch_next_layer(const Program::Routed& stage);
  const ExpertLayer* next_layer(const Program::Routed& stage) const;
  void run_on_device(const Program::Routed& stage, size_t device, std::span<std::byte> scratch);
  void start_on_cpu(const Program::Routed& stage, std::span<std::byte> scratch);
  void follow_advice(const Program::Routed& stage, ExpertTotals& experts);
  void fetch_ahead(const ExpertLayer& layer, const ExpertAdvisor::Advice& advice);
  void fill_table(std::span<Parts> table, std::span<const ExpertId> group, Tier tier) const;
  bool reads_experts() const { return store_.plan().expert_weights[Tier::storage] > 0; }
  bool passing() const { return stay_ != ExpertCache::Stay::kept; }
  bool is_wide() const { return choices_.size() / layer_->chosen > most_narrow_tokens; }
  bool arrived(ExpertId id, Tier tier) const {
    return store_.holds(id, tier) && store_.slot(id, tier).ready();
  }

  Runtime& runtime_;
  ModelMemory& memory_;
  WeightStore& store_;
  ExpertCache& cache_;
  KernelSet& device_;
  bool cpu_works_in_background_;
  KernelSet* spinning_;  // whose threads wait for work by spinning, if any
  ExpertLoader loader_{store_, cache_};
  ReadAhead read_ahead_{store_, cache_};
  EarlyRouting early_{store_};
  ExpertSplit split_;
  ExpertRelay relay_{store_.devices()};
  std::optional<RoutingRecord> record_;
  PinnedBuffer staged_tables_;
  PinnedBuffer routing_;
  Event routed_;
  uint64_t plan_number_ = 0;
  uint64_t steps_ = 1;
  std::vector<uint64_t> fetched_for_;  // the step that the look-ahead last brought each for

  // Of the layer in progress.
  const ExpertLayer* layer_ = nullptr;
  ExpertCache::Stay stay_ = ExpertCache::Stay::kept;
  ExpertAdvisor::Advice advice_;
  std::span<const uint32_t> choices_;
  std::vector<ExpertSplit::Link> links_;
  std::vector<uint32_t> demand_;
  std::vector<ExpertId> chosen_;
  std::vector<WantedExpert> wanted_;
  std::vector<ExpertId> for_cpu_;
  // By the tier that they are computed from: those still to come, and those that are being
  // computed.
  Per<Tier, 2, std::vector<ExpertId>> left_;
  Per<Tier, 2, std::vector<ExpertId>> group_;
  std::vector<ExpertId> one_devices_;  // of the group on the devices
  size_t device_groups_ = 0;
  bool waited_ = false;
  std::vector<ExpertId> ahead_;
  std::vector<Parts> cpu_table_;
  uint64_t cpu_start_ns_ = 0;
};

}  // namespace spillway
