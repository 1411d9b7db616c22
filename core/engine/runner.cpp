#include "engine/runner.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/units.hpp"

namespace spillway {

namespace {

constexpr size_t most_prepared_shapes = 96;

// In a pass that the host takes part in.
uint64_t most_shared_tokens(const Footprint& footprint) {
  return footprint.tiling().experts.empty() ? most_host_tokens : most_host_expert_tokens;
}

}  // namespace

Runner::Runner(Runtime& runtime, const Footprint& footprint, Storage& storage, Allowance allowance)
    : runtime_(runtime),
      footprint_(footprint),
      device_(runtime.device()),
      memory_(runtime, footprint, storage, std::move(allowance)),
      inputs_(footprint.tiling(), memory_.store()),
      experts_(runtime, memory_),
      reached_(device_),
      results_(device_) {
  KernelSet* host = runtime.host();
  if (host == nullptr) return;
  const uint64_t tokens = most_shared_tokens(footprint);
  const PassShape shape = chain_shape(tokens, most_host_tokens, tokens);
  host_workspace_.emplace(footprint.projection_workspace_bytes(*host, shape)).pin(device_);
  for (const auto& vector : footprint.model().vectors) {
    host_vectors_.push_back(const_cast<float*>(vector.data()));
  }
  host_.emplace(OperationWriter{footprint.model(), shape,
                                Workspace(footprint.model(), *host, shape), host_workspace_->data(),
                                host_vectors_});
}

Runner::~Runner() { memory_.scheduler().stop(); }

void Runner::forget_old_plan() {
  if (std::exchange(plan_number_, memory_.plan_number()) == memory_.plan_number()) return;
  for (auto& entry : prepared_) entry.second.program.reset();
  predictions_.clear();
}

const Prediction& Runner::prediction(uint64_t tokens) {
  forget_old_plan();
  const auto [entry, is_new] = predictions_.try_emplace(tokens);
  if (!is_new) return entry->second;
  Roads roads = memory_.allowance().roads;
  if (tokens <= most_host_tokens && host_speeds_[tokens].planned_with > 0) {
    roads.host = roads.host_shared = host_speeds_[tokens].planned_with;
    roads.host_flops = 0;
  }
  entry->second = predict(footprint_.tiling().weights(), memory_.store().plan(), roads, tokens,
                          runtime_.host_share(), footprint_.kv().bytes(cache().backed()));
  return entry->second;
}

// The survey knows neither this model's types nor what else the machine is doing.
void Runner::learn_host_speed(double bytes_per_second) {
  const uint64_t tokens = current_->shape.tokens;
  HostSpeed& speed = host_speeds_[tokens];
  speed.recent = speed.recent > 0 ? 0.8 * speed.recent + 0.2 * bytes_per_second : bytes_per_second;
  // A new split empties the ring, so it waits for a clear change.
  if (std::abs(speed.recent - speed.planned_with) < 0.08 * speed.recent) return;
  speed.planned_with = speed.recent;
  predictions_.erase(tokens);
  for (auto& [shape, prepared] : prepared_) {
    if (shape.tokens == tokens) prepared.program.reset();
  }
}

bool Runner::has_room(const Pass& pass) {
  const PassShape shape = shape_of(pass);
  const auto can_append = [](const Feed& feed) { return feed.sequence->can_append(feed.branches); };
  return shape.tokens <= limits().pass_tokens && shape.outputs <= limits().pass_outputs &&
         footprint_.kv().bytes(pages_after(pass, cache())) <= limits().cache_bytes &&
         std::ranges::all_of(pass.feeds, can_append);
}

Runner::Prepared& Runner::prepare(const Pass& pass) {
  const PassShape shape = shape_of(pass);
  if (!has_room(pass)) {
    fail("a pass of {} tokens does not fit the budget, or has a tree that the model cannot take.",
         shape.tokens);
  }

  if (!prepared_.contains(shape) && prepared_.size() == most_prepared_shapes) prepared_.clear();
  Prepared& prepared = prepared_[shape];
  if (prepared.workspace_bytes == 0) prepared.workspace_bytes = footprint_.workspace_bytes(shape);
  memory_.fit(prepared.workspace_bytes, pages_after(pass, cache()));
  forget_old_plan();
  if (!prepared.device) {
    prepared.device.emplace(OperationWriter{footprint_.model(), shape,
                                            Workspace(footprint_.model(), device_, shape),
                                            memory_.workspace().data(), memory_.vectors()});
  }
  return prepared;
}

Program Runner::write(const Pass& pass, const OperationWriter& device) {
  ProgramContext context{footprint_.tiling(),
                         memory_.store(),
                         cache(),
                         device,
                         nullptr,
                         experts_.device_table(),
                         memory_.policy() != nullptr};
  if (host_ && device.shape.tokens <= most_shared_tokens(footprint_)) {
    host_->shape = device.shape;
    context.host = &*host_;
  }
  if (host_ && device.shape.tokens <= most_host_tokens) {
    context.host_tiles = choose_host_tiles(footprint_.tiling().tiles, memory_.store().plan(),
                                           prediction(device.shape.tokens).host_share);
  }
  return write_program(context, pass);
}

void Runner::run(const Pass& pass) {
  const uint64_t start_ns = now_ns();
  Prepared& prepared = prepare(pass);
  const bool loaded_experts = experts_.prepare();
  current_.emplace(*prepared.device);
  scratch_bytes_ = prepared.workspace_bytes - current_->layout.scratch;

  const bool ordinary = pass.skipped.empty() && !pass.observe;
  std::optional<Program> single_use;
  if (!ordinary || !prepared.program) {
    single_use = write(pass, *current_);
    if (ordinary && single_use->loading_bytes == 0) prepared.program.swap(single_use);
  }
  const Program& program = single_use ? *single_use : *prepared.program;

  try {
    for (const Feed& feed : pass.feeds) {
      feed.sequence->append(feed.chain, feed.branches, feed.checkpoint);
    }
    execute(program, pass);
  } catch (...) {
    memory_.scheduler().stop();
    for (const Feed& feed : pass.feeds) *feed.sequence = Sequence(cache());
    device_.finish(SPW_QUEUE_COMPUTE);
    throw;
  }
  for (const Feed& feed : pass.feeds) feed.sequence->end_pass();
  account(program, start_ns, loaded_experts);
}

void Runner::execute(const Program& program, const Pass& pass) {
  pass_ = &pass;
  host_seconds_ = 0;
  inputs_.upload(pass, footprint_.kv(), *current_);
  memory_.scheduler().begin_pass(program.route);
  size_t streamed = 0;
  uint64_t loaded_bytes = 0;
  for (const Program::Stage& stage : program.stages) {
    runtime_.options().checkpoint();
    if (program.loading_bytes > 0 && std::holds_alternative<Program::Streamed>(stage)) {
      const TileId tile = program.route[streamed++];
      if (!memory_.store().settled(tile)) {
        loaded_bytes += footprint_.tiling().tiles[tile].extent.bytes;
        runtime_.options().progress("loading", loaded_bytes, program.loading_bytes);
      }
    }
    std::visit([this](const auto& next) { perform(next); }, stage);
  }
  download_results();
}

std::span<std::byte> Runner::scratch() const {
  return memory_.workspace().subspan(current_->layout.scratch, scratch_bytes_);
}

std::span<std::byte> Runner::host_scratch() const {
  if (!host_ || !host_workspace_) return {};
  return std::span(host_workspace_->data(), host_workspace_->size()).subspan(host_->layout.scratch);
}

void Runner::perform(const Program::Run& run) {
  device_.run(run.operations, scratch(), run.replay_key);
}

void Runner::perform(const Program::Streamed& streamed) {
  std::byte* const weights = memory_.scheduler().acquire();
  if (streamed.operation != nullptr) {
    streamed.operation->operands[SPW_PROJECT_WEIGHTS].data = weights;
    const spw_operation operation = streamed.operation->view();
    device_.run({&operation, 1}, scratch());
  }
  memory_.scheduler().release();
}

void Runner::perform(const Program::Download& download) {
  for (const spw_copy& copy : download.copies) device_.copy(SPW_QUEUE_COMPUTE, copy);
  reached_.record(SPW_QUEUE_COMPUTE);
}

void Runner::perform(const Program::HostRun& run) {
  reached_.wait();
  const uint64_t start_ns = now_ns();
  runtime_.host()->run(run.operations, host_scratch());
  runtime_.host()->finish(SPW_QUEUE_COMPUTE);
  for (const spw_copy& copy : run.uploads) device_.copy(SPW_QUEUE_COMPUTE, copy);
  host_seconds_ += seconds_since(start_ns);
}

void Runner::perform(const Program::Routed& routed) {
  experts_.run(routed, {scratch(), host_scratch()}, totals_.experts);
}

void Runner::perform(const Program::Observe& observe) {
  const Model& model = footprint_.model();
  const spw_operand residual =
      current_->activation(Activation::residual, current_->shape.tokens, model.hidden());
  std::vector<float> values(residual.rows * residual.columns);
  device_.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_HOST, values.data(), residual.data,
                                            values.size() * sizeof(float)));
  device_.finish(SPW_QUEUE_COMPUTE);
  pass_->observe(observe.block, values);
}

// Of a tree's logits only one path is ever read, so the rest stay on the device.
void Runner::download_results() {
  const PassShape& shape = current_->shape;
  const Workspace& layout = current_->layout;
  downloaded_output_.reset();
  top_tokens_.resize(shape.outputs * shape.top_k);
  if (!top_tokens_.empty()) {
    const uint64_t gap = layout.top_indices - layout.top_values;
    const std::byte* top =
        download(current_->workspace + layout.top_values, gap + top_tokens_.size() * sizeof(Token));
    for (size_t i = 0; i < top_tokens_.size(); ++i) {
      top_tokens_[i] = {reinterpret_cast<const Token*>(top + gap)[i],
                        reinterpret_cast<const float*>(top)[i]};
    }
  } else if (shape.outputs > 0) {
    logits(0);
  } else {
    device_.finish(SPW_QUEUE_COMPUTE);
  }
}

const std::byte* Runner::download(const void* source, uint64_t bytes) {
  const std::byte* const place = results_.download(source, bytes, reached_);
  reached_.wait();
  return place;
}

std::span<const float> Runner::logits(uint64_t output) {
  const spw_operand all = current_->activation(Activation::logits, current_->shape.outputs,
                                               footprint_.model().vocabulary());
  const uint64_t bytes = all.columns * sizeof(float);
  if (downloaded_output_ != output) {
    downloaded_output_.reset();
    download(static_cast<const std::byte*>(all.data) + output * all.stride, bytes);
    downloaded_output_ = output;
  }
  return {reinterpret_cast<const float*>(results_.reserve(bytes)), all.columns};
}

std::span<const ScoredToken> Runner::top_tokens(uint64_t output) {
  return std::span(top_tokens_).subspan(output * current_->shape.top_k, current_->shape.top_k);
}

void Runner::account(const Program& program, uint64_t start_ns, bool loaded_experts) {
  const ExpertTraffic experts = experts_.take_traffic();
  const double stalled = memory_.scheduler().end_pass();
  if (Timeline* timeline = runtime_.timeline()) {
    timeline->add("passes", fmt::format("{} tokens", current_->shape.tokens), start_ns, now_ns());
  }
  ++totals_.passes;
  totals_.bytes += program.bytes;
  totals_.bytes += experts.bytes;
  if (program.loading_bytes > 0 || loaded_experts) {
    totals_.loading_seconds += seconds_since(start_ns);
    return;
  }
  ++totals_.steady_passes;
  totals_.traffic += program.traffic;
  totals_.traffic += experts.traffic;
  totals_.seconds += seconds_since(start_ns);
  totals_.host_seconds += host_seconds_ + experts.host_seconds;
  totals_.read_stall_seconds += stalled + experts.read_seconds;
  if (host_seconds_ > 0 && !runtime_.pipeline().host_share) {
    learn_host_speed(static_cast<double>(program.traffic[Road::host]) / host_seconds_);
  }
}

}  // namespace spillway
