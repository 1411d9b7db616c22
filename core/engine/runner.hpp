// Runs the passes of one model.
#pragma once

#include <map>

#include "engine/expert_dispatcher.hpp"
#include "text/sampler.hpp"

namespace spillway {

struct RunnerTotals {
  uint64_t passes = 0;
  TierBytes bytes;  // of weights, by the tier that the plan gave them
  ExpertTotals experts;
  // The rest leaves out the passes that loaded weights.
  uint64_t steady_passes = 0;
  Traffic traffic;
  double seconds = 0;
  double host_seconds = 0;
  double read_stall_seconds = 0;
  double loading_seconds = 0;  // of those passes
};

class Runner {
 public:
  Runner(Runtime& runtime, const Footprint& footprint, Storage& storage, Allowance allowance);
  ~Runner();

  const Footprint& footprint() const { return footprint_; }
  const Limits& limits() const { return memory_.allowance().limits; }
  ModelMemory& memory() { return memory_; }
  KvCache& cache() { return memory_.cache(); }
  const RunnerTotals& totals() const { return totals_; }
  void reset_totals() { totals_ = {}; }
  // For a pass of this many tokens under the present plan.
  const Prediction& prediction(uint64_t tokens);

  // Whether the pass is within `limits`, and its branches suit the model.
  bool has_room(const Pass& pass);
  // Appends the feeds to their sequences. There must be room.
  // If it fails, their sequences are emptied.
  void run(const Pass& pass);

  // Of the last pass. Each is valid until the next call of either.
  std::span<const float> logits(uint64_t output);
  // The likeliest tokens, with the logarithms of their probabilities.
  std::span<const ScoredToken> top_tokens(uint64_t output);

 private:
  struct Prepared {
    uint64_t workspace_bytes = 0;
    std::optional<OperationWriter> device;
    std::optional<Program> program;
  };

  Prepared& prepare(const Pass& pass);
  Program write(const Pass& pass, const OperationWriter& device);
  void execute(const Program& program, const Pass& pass);
  void download_results();
  const std::byte* download(const void* source, uint64_t bytes);
  void account(const Program& program, uint64_t start_ns, bool loaded_experts);
  void forget_old_plan();
  void learn_host_speed(double bytes_per_second);

  void perform(const Program::Run& run);
  void perform(const Program::Streamed& streamed);
  void perform(const Program::Download& download);
  void perform(const Program::HostRun& run);
  void perform(const Program::Routed& routed);
  void perform(const Program::Observe& observe);
  std::span<std::byte> scratch() const;
  std::span<std::byte> host_scratch() const;

  Runtime& runtime_;
  const Footprint& footprint_;
  KernelSet& device_;
  ModelMemory memory_;
  PassInputs inputs_;
  ExpertDispatcher experts_;
  Event reached_;

  // The host's side of a shared step, laid out for the largest pass that it takes part in.
  std::optional<OperationWriter> host_;
  std::optional<Pages> host_workspace_;
  std::vector<float*> host_vectors_;

  std::map<PassShape, Prepared> prepared_;
  std::map<uint64_t, Prediction> predictions_;
  uint64_t plan_number_ = 0;
  // In bytes per second, for each number of tokens; 0 until the host has taken part in such a pass.
  struct HostSpeed {
    double recent = 0;
    double planned_with = 0;
  };
  std::array<HostSpeed, most_host_tokens + 1> host_speeds_;

  // Of the pass in progress, or the last.
  const Pass* pass_ = nullptr;
  std::optional<OperationWriter> current_;
  uint64_t scratch_bytes_ = 0;
  double host_seconds_ = 0;
  PinnedBuffer results_;
  std::optional<uint64_t> downloaded_output_;
  std::vector<ScoredToken> top_tokens_;
  RunnerTotals totals_;
};

}  // namespace spillway
