#include "pass/executor.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "pass/steps.hpp"

namespace spillway {

namespace {

constexpr size_t most_prepared_shapes = 96;
constexpr uint64_t paced_tokens = 1024;
constexpr uint64_t runs_queued_ahead = 4;
// An interrupted span is lost, so it is no longer than it takes to hide its slowest road.
constexpr uint64_t span_tokens_for_drive = 65536;
constexpr uint64_t span_tokens_for_link = 16384;

PassShape shared_shape(uint64_t tokens) { return chain_shape(tokens, most_matvec_tokens, tokens); }

uint64_t least_cpu_tokens(const Footprint& footprint) {
  return footprint.tiling().experts.empty() ? most_matvec_tokens : most_narrow_tokens;
}

bool spills(const Tiling& tiling, const Budgets& budgets) {
  return tiling.bytes > budgets.device_bytes ||
         (tiling.experts.empty() ? budgets.device_weights : budgets.device_experts);
}

bool is_mostly_loading(const WeightStore& store) {
  const size_t tiles = store.weights().tiles.size();
  size_t unsettled = 0;
  for (TileId tile = 0; tile < tiles; ++tile) unsettled += store.settled(tile) ? 0 : 1;
  return 2 * unsettled > tiles;
}

}  // namespace

void allow_wide_cpu_passes(Allowance& allowance, const Footprint& footprint, const KernelSet& cpu) {
  Budgets& budgets = allowance.budgets;
  const Tiling& tiling = footprint.tiling();
  if (!spills(tiling, budgets)) return;
  for (uint64_t tokens = most_shared_tokens; tokens > least_cpu_tokens(footprint); tokens /= 2) {
    const uint64_t bytes = shared_workspace_bytes(footprint, cpu, shared_shape(tokens));
    if (bytes > less(budgets.ram_bytes, tiling.bytes) / 4) continue;
    budgets.ram_bytes -= bytes;
    allowance.cpu_tokens = tokens;
    return;
  }
}

Executor::Executor(Runtime& runtime, const Footprint& footprint, DriveQueue& drive,
                   Allowance allowance)
    : runtime_(runtime),
      footprint_(footprint),
      memory_(runtime, footprint, drive, std::move(allowance)),
      device_(memory_.device().kernels),
      inputs_(memory_.store()),
      state_(memory_.device(), cache()),
      experts_(runtime, memory_),
      chunk_bytes_(Workspace(footprint, device_, limits().largest).own_end),
      results_(device_) {
  for (Device* each : memory_.store().devices()) downloaded_.emplace_back(each->kernels);
  KernelSet* cpu = runtime.cpu();
  if (cpu == nullptr) return;
  const uint64_t tokens = memory_.allowance().cpu_tokens;
  memory_.costs().cpu_tokens = tokens;
  const PassShape shape = shared_shape(std::max(tokens, least_cpu_tokens(footprint)));
  cpu_workspace_.emplace(shared_workspace_bytes(footprint, *cpu, shape)).pin(device_);
  for (const auto& vector : footprint.model().vectors) {
    cpu_vectors_.push_back(const_cast<float*>(vector.data()));
  }
  cpu_.emplace(OperationWriter{footprint, shape, Workspace(footprint, *cpu, shape),
                               cpu_workspace_->data(), cpu_vectors_});
}

void Executor::forget_old_plan() {
  const uint64_t overflow_pages = cache().layout().ram;
  if (plan_number_ == memory_.plan_number() && overflow_pages_ == overflow_pages) return;
  plan_number_ = memory_.plan_number();
  overflow_pages_ = overflow_pages;
  for (auto& entry : prepared_) entry.second.program.reset();
  predictions_.clear();
}

const Prediction& Executor::prediction(uint64_t tokens) {
  forget_old_plan();
  const auto [entry, is_new] = predictions_.try_emplace(tokens);
  if (is_new) {
    const KvShape& kv = footprint_.kv();
    entry->second = memory_.costs().predict(memory_.store().plan(), tokens, tokens / 2,
                                            kv.bytes(cache().layout().device),
                                            overflow_pages_ * kv.pages[StateKind::full].bytes());
  }
  return entry->second;
}

uint64_t Executor::span_bytes(uint64_t tokens) const {
  return (spw::divide_up(tokens, limits().pass_tokens) - 1) * chunk_bytes_;
}

uint64_t Executor::most_tokens(uint64_t kv_bytes) {
  // A chunk may reuse a window's pages that a later layer still has to borrow keys from.
  const auto borrows = [](const StepNeeds& step) {
    return std::ranges::any_of(step.states, [](const auto& state) {
      return state.borrows_from && state.kind == StateKind::windowed;
    });
  };
  const bool has_drive = memory_.costs().bandwidths.drive > 0;
  if (memory_.store().experts() == 0 ||
      !(has_drive || spills(footprint_.tiling(), memory_.allowance().budgets)) ||
      std::ranges::any_of(footprint_.steps(), borrows)) {
    return limits().pass_tokens;
  }
  const uint64_t room =
      std::min(less(limits().cache_bytes, kv_bytes), memory_.allowance().budgets.device_bytes / 8);
  const uint64_t asked = runtime_.pipeline().span_tokens.value_or(has_drive ? span_tokens_for_drive
                                                                            : span_tokens_for_link);
  return std::clamp(asked / limits().pass_tokens, uint64_t{1}, 1 + room / chunk_bytes_) *
         limits().pass_tokens;
}

bool Executor::has_room(const PageNeeds& needs) const {
  return lay_out(footprint_.kv(), needs, limits().cache_bytes, limits().overflow_bytes).has_value();
}

bool Executor::has_room(const Pass& pass) {
  const PassShape shape = shape_of(pass);
  const PageNeeds needs = page_needs(pass, cache(), limits().pass_tokens);
  const uint64_t kv_bytes = footprint_.kv().bytes(needs.pages);
  const auto can_append = [](const Feed& feed) { return feed.sequence->can_append(feed.branches); };
  return (shape.tokens <= limits().pass_tokens ||
          (shape.tokens <= most_tokens(kv_bytes) && !pass.observe)) &&
         shape.outputs <= limits().pass_outputs && has_room(needs) &&
         std::ranges::all_of(pass.feeds, can_append);
}

const Program& Executor::prepare(const Pass& pass, std::optional<Program>& single_use) {
  const PassShape shape = shape_of(pass);
  if (!prepared_.contains(shape) && prepared_.size() == most_prepared_shapes) prepared_.clear();
  Prepared& prepared = prepared_[shape];
  const bool new_shape = prepared.workspace_bytes == 0;
  if (new_shape) prepared.workspace_bytes = footprint_.workspace_bytes(shape);
  memory_.fit(prepared.workspace_bytes, prepared.workspace_bytes,
              page_needs(pass, cache(), limits().pass_tokens), new_shape);
  forget_old_plan();
  if (!prepared.device) {
    prepared.device.emplace(
        OperationWriter{footprint_, shape, Workspace(footprint_, device_, shape),
                        memory_.buffers().workspace().data(), memory_.buffers().vectors()});
  }
  chunks_ = {&pass, 1};
  writers_.push_back(*prepared.device);
  scratch_ = memory_.buffers()
                 .workspace()
                 .first(prepared.workspace_bytes)
                 .subspan(writers_[0].layout.scratch);

  const bool ordinary = pass.skipped.empty() && !pass.observe;
  if (ordinary && prepared.program) return *prepared.program;
  single_use = write(pass);
  if (!ordinary || single_use->loading_bytes > 0) return *single_use;
  prepared.program.swap(single_use);
  return *prepared.program;
}

const Program& Executor::prepare_span(const Pass& pass, std::optional<Program>& single_use) {
  chunks_ = span_ = cut_into_chunks(pass, limits().pass_tokens);
  uint64_t shared_start = 0;
  uint64_t scratch_bytes = 0;
  uint64_t chunk_bytes = 0;
  std::vector<uint64_t> own_starts;
  for (const Pass& chunk : chunks_) {
    const Workspace alone(footprint_, device_, shape_of(chunk));
    own_starts.push_back(std::exchange(shared_start, shared_start + alone.own_end));
    const uint64_t bytes = footprint_.workspace_bytes(shape_of(chunk));
    scratch_bytes = std::max(scratch_bytes, bytes - alone.scratch);
    chunk_bytes = std::max(chunk_bytes, bytes);
  }
  uint64_t scratch_start = 0;
  for (size_t i = 0; i < chunks_.size(); ++i) {
    const PassShape shape = shape_of(chunks_[i]);
    writers_.push_back({footprint_, shape,
                        Workspace(footprint_, device_, shape, own_starts[i], shared_start),
                        memory_.buffers().workspace().data()});
    scratch_start = std::max(scratch_start, writers_.back().layout.scratch);
  }
  memory_.fit(scratch_start + scratch_bytes, chunk_bytes,
              page_needs(pass, cache(), limits().pass_tokens), true);
  forget_old_plan();
  for (OperationWriter& writer : writers_) writer.vectors = memory_.buffers().vectors();
  scratch_ = memory_.buffers().workspace().subspan(scratch_start, scratch_bytes);
  return single_use.emplace(write(pass));
}

bool Executor::cpu_takes_part(uint64_t tokens) {
  return tokens <= least_cpu_tokens(footprint_) || prediction(tokens).traffic[Road::cpu] > 0;
}

Program Executor::write(const Pass& pass) {
  ProgramContext context{memory_, state_, writers_, experts_.sees_routing()};
  const PassShape& shape = writers_[0].shape;
  if (cpu_ && writers_.size() == 1 && cpu_takes_part(shape.tokens)) {
    cpu_->shape = shape;
    context.cpu = &*cpu_;
    const Tiling& tiling = footprint_.tiling();
    context.cpu_tiles =
        choose_cpu_tiles(tiling.tiles, memory_.store().plan(), prediction(shape.tokens).cpu_share);
    // The CPU has room for only a few rows of logits.
    if (shape.outputs > most_matvec_tokens) {
      const Tiling::Cut& cut = tiling.cuts[footprint_.model().output.projections[0].weights];
      std::fill_n(context.cpu_tiles.begin() + cut.first, cut.count, false);
    }
  }
  const Plan& plan = memory_.store().plan();
  const bool several = plan.devices.size() > 1;
  const PerDevice<DeviceShare> shares =
      several ? prediction(shape.tokens).shares : PerDevice<DeviceShare>();
  context.devices = choose_devices(footprint_.tiling().tiles, plan, context.cpu_tiles, shares);
  // A tile's second use holds up the reads behind it, which a pass that loads the model waits for.
  if (several && !is_mostly_loading(memory_.store()))
    context.unit_tokens = divide_tokens(shape.tokens, shares);
  return write_program(context, pass);
}

void Executor::run(const Pass& pass) {
  const uint64_t start_ns = now_ns();
  const uint64_t tokens = shape_of(pass).tokens;
  if (!has_room(pass)) {
    fail("a pass of {} tokens does not fit the budget, or has a tree that the model cannot take.",
         tokens);
  }
  writers_.clear();
  std::optional<Program> single_use;
  const Program& program =
      tokens > limits().pass_tokens ? prepare_span(pass, single_use) : prepare(pass, single_use);
  current_ = &writers_.back();
  bool loading = false;
  try {
    loading = experts_.begin_pass();
    // Now, since a later chunk's copy could land in a page that an earlier one has yet to use.
    for (const Feed& feed : pass.feeds) feed.sequence->own_last_pages();
    execute(program);
    memory_.stream().end_pass();
    experts_.end_pass();
  } catch (...) {
    memory_.stream().stop();
    cache().end_span();
    for (const Feed& feed : pass.feeds) *feed.sequence = Sequence(cache());
    device_.finish(SPW_QUEUE_COMPUTE);
    throw;
  }
  cache().end_span();
  for (const Feed& feed : chunks_.back().feeds) feed.sequence->end_pass();
  account(program, start_ns, loading || program.loading_bytes > 0);
}

PassTables Executor::append(size_t chunk) {
  for (const Feed& feed : chunks_[chunk].feeds) {
    if (chunks_.size() > 1) cache().act_in_span_for(feed.sequence);
    feed.sequence->append(feed.chain, feed.branches, feed.checkpoint);
  }
  return inputs_.upload(chunks_[chunk], writers_[chunk]);
}

// Each layer sees the chunks in order, so one may take the pages that the last has let go of.
void Executor::perform(const Program::Inputs& inputs) {
  device_.finish(SPW_QUEUE_COMPUTE);
  for (const Feed& feed : chunks_[inputs.chunk - 1].feeds) {
    cache().act_in_span_for(feed.sequence);
    feed.sequence->end_pass();
  }
  append(inputs.chunk);
}

void Executor::execute(const Program& program) {
  tile_cpu_seconds_ = 0;
  routed_ = {};
  if (program.loading_bytes > 0) runtime_.options().progress("loading", 0, program.loading_bytes);
  state_.begin_pass(chunks_[0], writers_[0], append(0), program.state_uses);
  memory_.stream().begin_pass(program.route);
  size_t streamed = 0;
  uint64_t loaded_bytes = 0;
  for (const Program::Stage& stage : program.stages) {
    pass_progress_ = static_cast<double>(&stage - &program.stages.front()) /
                     static_cast<double>(program.stages.size());
    runtime_.options().checkpoint();
    if (program.loading_bytes > 0 && std::holds_alternative<Program::Streamed>(stage)) {
      const TileId tile = program.route.tiles[streamed++];
      if (!memory_.store().settled(tile)) {
        loaded_bytes += footprint_.tiling().tiles[tile].extent.bytes;
        runtime_.options().progress("loading", loaded_bytes, program.loading_bytes);
      }
    }
    std::visit([this](const auto& next) { perform(next); }, stage);
  }
  download_results();
}

std::span<std::byte> Executor::cpu_scratch() const {
  if (!cpu_ || !cpu_workspace_) return {};
  return std::span(cpu_workspace_->data(), cpu_workspace_->size()).subspan(cpu_->layout.scratch);
}

void Executor::perform(const Program::Run& run) {
  if (run.device > 0) return kernels_of(run.device).run(run.operations, run.scratch);
  device_.run(run.operations, scratch_, run.replay_key);
  // With nothing else to wait for, a whole prompt would be queued before it could be abandoned.
  if (current_->shape.tokens < paced_tokens || memory_.store().plan().spills()) return;
  Fences& runs = memory_.store().device().link.uses();
  runs.reached(less(runs.add(), runs_queued_ahead), true);
}

void Executor::perform(const Program::Streamed& streamed) {
  std::byte* const weights = memory_.stream().acquire();
  if (streamed.operation != nullptr) {
    streamed.operation->operands[SPW_PROJECT_WEIGHTS].data = weights;
    const spw_operation operation = streamed.operation->view();
    kernels_of(streamed.device)
        .run({&operation, 1}, streamed.device > 0 ? streamed.scratch : scratch_);
  }
  memory_.stream().release();
}

void Executor::perform(const Program::Paged& paged) {
  state_.acquire();
  const spw_operation operation = paged.operation->view();
  device_.run({&operation, 1}, scratch_);
  state_.release();
}

void Executor::perform(const Program::Download& download) {
  for (const spw_copy& copy : download.copies)
    kernels_of(download.device).copy(SPW_QUEUE_COMPUTE, copy);
  downloaded_[download.device].record(SPW_QUEUE_COMPUTE);
}

void Executor::perform(const Program::Upload& upload) {
  downloaded_[upload.after].wait();
  for (const spw_copy& copy : upload.copies)
    kernels_of(upload.device).copy(SPW_QUEUE_COMPUTE, copy);
}

void Executor::perform(const Program::CpuRun& run) {
  downloaded_[0].wait();
  const uint64_t start_ns = now_ns();
  runtime_.cpu()->run(run.operations, cpu_scratch());
  runtime_.cpu()->finish(SPW_QUEUE_COMPUTE);
  for (const spw_copy& copy : run.uploads) device_.copy(SPW_QUEUE_COMPUTE, copy);
  tile_cpu_seconds_ += seconds_since(start_ns);
}

void Executor::perform(const Program::Routed& routed) {
  experts_.run(routed, {scratch_, cpu_scratch()}, totals_.experts, routed_);
}

void Executor::perform(const Program::Observe& observe) {
  const Model& model = footprint_.model();
  const spw_operand residual =
      model.streams > 0 ? current_->activation(Activation::streams, model.streams_width())
                        : current_->activation(Activation::residual, model.hidden());
  std::vector<float> values(residual.rows * residual.columns);
  device_.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_HOST, values.data(), residual.data,
                                            values.size() * sizeof(float)));
  device_.finish(SPW_QUEUE_COMPUTE);
  chunks_[0].observe(observe.block, values);
}

// Of a tree's logits only one path is ever read, so the rest stay on the device.
void Executor::download_results() {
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

const std::byte* Executor::download(const void* source, uint64_t bytes) {
  const std::byte* const place = results_.download(source, bytes, downloaded_[0]);
  downloaded_[0].wait();
  return place;
}

std::span<const float> Executor::logits(uint64_t output) {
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

std::span<const ScoredToken> Executor::top_tokens(uint64_t output) {
  return std::span(top_tokens_).subspan(output * current_->shape.top_k, current_->shape.top_k);
}

void Executor::read_hidden_states(uint64_t from_end, uint64_t count, std::vector<float>& states) {
  const Model& model = footprint_.model();
  const uint64_t width = model.hidden_state_width();
  const spw_operand all =
      current_->activation(model.hidden_state == Model::HiddenState::streams ? Activation::streams
                                                                             : Activation::residual,
                           width);
  downloaded_output_.reset();
  const auto* rows = reinterpret_cast<const float*>(download(
      offset_from(all.data, (all.rows - from_end - count) * all.stride), count * all.stride));
  states.insert(states.end(), rows, rows + count * width);
  if (model.hidden_state != Model::HiddenState::normed) return;
  const auto& norm = std::get<RmsNorm>(model.output.input);
  for (float* row = states.data() + states.size() - count * width; count > 0;
       --count, row += width) {
    const float squares = std::inner_product(row, row + width, row, 0.F);
    const float inverse = 1 / std::sqrt(squares / static_cast<float>(width) + norm.epsilon);
    for (uint64_t i = 0; i < width; ++i) row[i] *= inverse * model.vectors[norm.factor][i];
  }
}

void Executor::account(const Program& program, uint64_t start_ns, bool loading) {
  uint64_t tokens = 0;
  for (const OperationWriter& writer : writers_) tokens += writer.shape.tokens;
  const WeightStore::Moved moved = memory_.store().take_moved();
  if (Timeline* timeline = runtime_.timeline()) {
    timeline->add("passes", fmt::format("{} tokens", tokens), start_ns, now_ns());
  }
  ++totals_.passes;
  totals_.bytes += program.bytes;
  totals_.bytes += routed_.bytes;
  totals_.experts.bytes_read += loading ? 0 : moved.experts[Road::drive];
  if (loading) return;
  ++totals_.steady_passes;
  for (const Traffic& traffic : {program.traffic, routed_.traffic, moved.experts}) {
    totals_.traffic += traffic;
  }
  for (const DeviceTraffic& traffic :
       {program.secondary_traffic, routed_.secondary_traffic, moved.secondary_experts}) {
    totals_.secondary_traffic += traffic;
  }
  totals_.traffic[Road::link] += state_.moved_bytes();
  totals_.seconds += seconds_since(start_ns);
  totals_.cpu_seconds += tile_cpu_seconds_ + routed_.cpu_seconds;
  totals_.read_stall_seconds += moved.stall_seconds;
  runtime_.check_survey(totals_);
  const auto cpu_bytes = static_cast<double>(program.traffic[Road::cpu]);
  if (tile_cpu_seconds_ > 0 && !runtime_.pipeline().cpu_share &&
      memory_.costs().learn_tile_speed(tokens, cpu_bytes / tile_cpu_seconds_)) {
    const auto is_affected = [&](uint64_t count) {
      return count == tokens || std::min(count, tokens) > most_matvec_tokens;
    };
    std::erase_if(predictions_, [&](const auto& entry) { return is_affected(entry.first); });
    for (auto& [shape, prepared] : prepared_) {
      if (is_affected(shape.tokens)) prepared.program.reset();
    }
  }
}

}  // namespace spillway
