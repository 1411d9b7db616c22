// Runs the passes of one model.
#pragma once

#include <map>

#include "pass/expert_dispatcher.hpp"
#include "text/sampler.hpp"

namespace spillway {

// Where weights spill and RAM has room to spare beside every weight, takes a little of that room
// for the CPU's buffers in wide passes.
void allow_wide_cpu_passes(Allowance& allowance, const Footprint& footprint, const KernelSet& cpu);

class Executor {
 public:
  Executor(Runtime& runtime, const Footprint& footprint, DriveQueue& drive, Allowance allowance);

  const Footprint& footprint() const { return footprint_; }
  const Limits& limits() const { return memory_.allowance().limits; }
  ModelMemory& memory() { return memory_; }
  KvCache& cache() { return memory_.cache(); }
  const StateStream& state_stream() const { return state_; }
  PassTotals& totals() { return totals_; }
  // For a pass of this many tokens under the present plan.
  const Prediction& prediction(uint64_t tokens);

  // The most in one pass, beside a KV cache of that size. Where experts come from the drive it is
  // more than `limits` say: such a span goes through each layer in chunks, and reads the layer
  // once.
  uint64_t most_tokens(uint64_t kv_bytes = 0);
  // What a span of so many tokens keeps besides the workspace of its last chunk.
  uint64_t span_bytes(uint64_t tokens) const;
  // Waits for the experts that are being loaded in the background.
  void finish_loading() { experts_.finish_loading(); }

  // On the device and in its overflow.
  bool has_room(const PageNeeds& needs) const;
  // Whether the pass is within `limits`, and its branches suit the model.
  bool has_room(const Pass& pass);
  // Appends the feeds to their sequences. There must be room.
  // If it fails, their sequences are emptied.
  void run(const Pass& pass);
  // At a checkpoint: the share of the pass's stages that are behind it.
  double pass_progress() const { return pass_progress_; }

  // Of the last pass. Each is valid until the next call of either.
  std::span<const float> logits(uint64_t output);
  // The likeliest tokens, with the logarithms of their probabilities.
  std::span<const ScoredToken> top_tokens(uint64_t output);
  // Appends to `states` those of so many tokens, which end `from_end` tokens before the last pass
  // does. That pass had outputs, and of a span only the last chunk is kept: `kept_states` tokens.
  void read_hidden_states(uint64_t from_end, uint64_t count, std::vector<float>& states);
  uint64_t kept_states() const { return current_->shape.outputs > 0 ? current_->shape.tokens : 0; }

 private:
  struct Prepared {
    uint64_t workspace_bytes = 0;
    std::optional<OperationWriter> device;
    std::optional<Program> program;
  };

  // Each fits the memory, and returns a program that is `single_use` unless it can be kept.
  const Program& prepare(const Pass& pass, std::optional<Program>& single_use);
  const Program& prepare_span(const Pass& pass, std::optional<Program>& single_use);
  bool cpu_takes_part(uint64_t tokens);
  Program write(const Pass& pass);
  PassTables append(size_t chunk);
  void execute(const Program& program);
  void download_results();
  const std::byte* download(const void* source, uint64_t bytes);
  void account(const Program& program, uint64_t start_ns, bool loading);
  void forget_old_plan();

  void perform(const Program::Run& run);
  void perform(const Program::Streamed& streamed);
  void perform(const Program::Paged& paged);
  void perform(const Program::Download& download);
  void perform(const Program::Upload& upload);
  void perform(const Program::CpuRun& run);
  void perform(const Program::Routed& routed);
  void perform(const Program::Inputs& inputs);
  void perform(const Program::Observe& observe);
  std::span<std::byte> cpu_scratch() const;
  KernelSet& kernels_of(size_t device) { return memory_.store().devices()[device]->kernels; }

  Runtime& runtime_;
  const Footprint& footprint_;
  ModelMemory memory_;
  KernelSet& device_;
  PassInputs inputs_;
  StateStream state_;
  ExpertDispatcher experts_;
  std::deque<Event> downloaded_;  // on each device

  // The CPU's side of a shared step, laid out for the largest pass that it takes part in.
  std::optional<OperationWriter> cpu_;
  std::optional<Pages> cpu_workspace_;
  std::vector<float*> cpu_vectors_;

  std::map<PassShape, Prepared> prepared_;
  std::map<uint64_t, Prediction> predictions_;
  uint64_t plan_number_ = 0;
  uint64_t overflow_pages_ = 0;  // that the programs and predictions are for
  uint64_t chunk_bytes_;         // that each chunk of a span keeps

  // Of the pass in progress, or the last.
  std::span<const Pass> chunks_;
  std::vector<Pass> span_;
  std::vector<OperationWriter> writers_;      // one for each chunk
  const OperationWriter* current_ = nullptr;  // the last, which gives the logits
  std::span<std::byte> scratch_;
  double pass_progress_ = 0;
  double tile_cpu_seconds_ = 0;
  PassTotals routed_;  // what its routed experts add
  PinnedBuffer results_;
  std::optional<uint64_t> downloaded_output_;
  std::vector<ScoredToken> top_tokens_;
  PassTotals totals_;
};

}  // namespace spillway
