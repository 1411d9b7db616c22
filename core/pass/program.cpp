#include "pass/program.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "pass/steps.hpp"
#include "pass/steps/experts.hpp"
#include "pass/steps/linear.hpp"

namespace spillway {

namespace {

// Passes of more tokens are bound by their kernels, not by launching them.
constexpr uint64_t most_replayed_tokens = 64;
// Shorter runs start sooner without being recorded, unless this thread has much else to do.
constexpr size_t fewest_replayed_operations = 48;
constexpr size_t fewest_replayed_between_experts = 6;
// More tokens than these choose nearly every page between them, so all of those move, and early.
constexpr uint64_t most_choosing_tokens = 32;

spw_copy copy_matrix(int32_t direction, const spw_operand& to, const spw_operand& from) {
  return make_copy(direction, to.data, from.data, from.columns * sizeof(float), from.rows,
                   to.stride, from.stride);
}

// Writes one chunk's part of the program.
class ProgramWriter : public Emitter {
 public:
  ProgramWriter(const ProgramContext& context, size_t chunk, Program& program)
      : Emitter(context.chunks[chunk]),
        context_(context),
        store_(context.memory.store()),
        chunk_(chunk),
        program_(program) {
    writer.model.for_each_step([&](const Step& step) {
      if (const auto* experts = std::get_if<Experts>(&step)) expert_steps_.push_back(experts);
    });
  }

  void write_prologue() {
    if (chunk_ > 0) add(Program::Inputs{chunk_});
    emit_steps(writer.model.prologue, *this);
    if (in_span()) end_run();
  }
  void write_block(const Block& block) {
    layer_ = block.layer;
    emit_steps(block.steps, *this);
    // So that a long pass can be interrupted.
    if (in_span() || writer.shape.tokens > most_replayed_tokens) end_run();
  }
  void write_output() {
    emit_output(*this);
    load_lookup_tiles();
    end_run();
  }
  void add(Program::Stage stage) {
    end_run();
    program_.stages.push_back(std::move(stage));
  }

 private:
  bool in_span() const { return context_.chunks.size() > 1; }
  spw::Operation& own(spw::Operation operation) {
    return program_.operations.emplace_back(std::move(operation));
  }
  void run(spw::Operation operation) override {
    spw::Operation& owned = own(std::move(operation));
    const StateUse::Reads reads = std::exchange(next_reads_, {});
    if (context_.memory.cache().pool(StateKind::full).ring_pages() > 0 && use_state(owned, reads)) {
      return add(Program::Paged{&owned});
    }
    run_.push_back(owned.view());
  }

  void next_reads_only(const Selection& selection, const spw_operand& rows,
                       uint32_t pool) override {
    if (rows.type == SPW_TYPE_ABSENT || writer.shape.tokens > most_choosing_tokens) return;
    next_reads_ = {StateUse::Pages::chosen, selection.layer, rows, pool};
  }
  void next_reads_no_pages() override { next_reads_ = {StateUse::Pages::none}; }

  // Whether it has the pages of full attention among its operands.
  bool use_state(spw::Operation& operation, const StateUse::Reads& reads) {
    const KvCache& cache = context_.memory.cache();
    const PageShape& page = cache.shape().pages[StateKind::full];
    for (spw_operand& operand : operation.operands) {
      const uint64_t offset = reinterpret_cast<uintptr_t>(operand.data) -
                              reinterpret_cast<uintptr_t>(cache.pool(StateKind::full).address(0));
      if (offset >= page.bytes()) continue;
      program_.state_uses.push_back({offset, page.part_bytes(offset), reads});
      operand = context_.state.in_rows(operand);
      return true;
    }
    return false;
  }

  Program::Run make_run(std::vector<spw_operation> operations) const {
    static std::atomic<uint64_t> keys = 0;
    const size_t fewest =
        context_.sees_routing ? fewest_replayed_between_experts : fewest_replayed_operations;
    const bool replayed =
        !in_span() && writer.shape.tokens <= most_replayed_tokens && operations.size() >= fewest;
    return {std::move(operations), replayed ? ++keys : 0};
  }
  void end_run() {
    if (!run_.empty()) program_.stages.emplace_back(make_run(std::exchange(run_, {})));
  }

  void stream(TileId tile, spw::Operation* operation) {
    if (!store_.settled(tile) && (chunk_ == 0 || std::ranges::count(program_.route, tile) == 0))
      program_.loading_bytes += store_.weights().tiles[tile].extent.bytes;
    program_.route.push_back(tile);
    add(Program::Streamed{operation});
  }

  bool cpu_computes(TileId tile) const {
    return !context_.cpu_tiles.empty() && context_.cpu_tiles[tile] &&
           store_.at_home(tile, Tier::ram) != nullptr;
  }

  std::byte* resident(const TileUse& use) const { return store_.at_home(use.tile, Tier::device); }

  spw_operand state(StateKind kind, uint32_t part, int32_t type, uint64_t columns) const override {
    const KvCache& cache = context_.memory.cache();
    return cache.pool(kind).operand(cache.shape().offsets.at({layer_, kind, part}), type, columns);
  }

  void compute(const Experts& experts) override {
    const size_t index = std::ranges::find(expert_steps_, &experts) - expert_steps_.begin();
    const ExpertLayer& layer = store_.weights().experts[index];
    spw::Operation operation = ExpertOperations{writer, experts}.compute(
        context_.memory.expert_table() + layer.first * sizeof(Parts));
    if (context_.sees_routing) {
      Program::Routed stage{index, &own(std::move(operation))};
      if (context_.cpu != nullptr) {
        stage.cpu = &own(ExpertOperations{*context_.cpu, experts}.compute(nullptr));
      }
      stage.look_ahead = route_early(index);
      for (size_t i = 0; i < chunk_; ++i) stage.first_token += context_.chunks[i].shape.tokens;
      stage.in_span = in_span();
      stage.more_chunks = chunk_ + 1 < context_.chunks.size();
      return add(std::move(stage));
    }
    run(std::move(operation));
    // Which were chosen is never seen, so this is as many as could be.
    const uint64_t bytes =
        std::min<uint64_t>(writer.shape.tokens * layer.chosen, layer.count) * layer.bytes();
    program_.bytes[Tier::device] += bytes;
    program_.traffic[Road::device] += bytes;
  }

  // More than one layer ahead only where a drive needs the notice.
  std::vector<Program::Run> route_early(size_t index) {
    std::vector<Program::Run> runs;
    if (context_.memory.policy() == nullptr || in_span() ||
        writer.shape.tokens > most_narrow_tokens)
      return runs;
    const size_t depth = store_.plan().expert_weights[Tier::storage] > 0 ? most_layers_ahead : 1;
    end_run();
    for (size_t ahead = 1; ahead <= depth && index + ahead < expert_steps_.size(); ++ahead) {
      const Experts& later = *expert_steps_[index + ahead];
      const LinearOperations router{writer, later.router};
      const std::vector<TileUse> uses = router.uses();
      if (!std::ranges::all_of(uses, [&](const TileUse& use) { return resident(use) != nullptr; }))
        break;
      if (auto input = router.input()) run(std::move(*input));
      for (const TileUse& use : uses) run(router.project(use, resident(use)));
      run(ExpertOperations{writer, later, ahead}.route());
      runs.push_back(make_run(run_));
    }
    run_.clear();
    return runs;
  }

  void project(const Linear& linear) override {
    const LinearOperations device{writer, linear};
    const std::vector<TileUse> uses = device.uses();
    Program::Download download;
    Program::CpuRun cpu_run;
    for (const TileUse& use : uses) {
      const uint64_t bytes = store_.weights().tiles[use.tile].extent.bytes;
      const Tier tier = store_.plan().placements[use.tile].tier;
      program_.bytes[tier] += bytes;
      add_traffic(program_.traffic, tier, cpu_computes(use.tile), bytes);
      if (cpu_computes(use.tile)) give_to_cpu(device, use, download, cpu_run);
    }

    const bool shared = !cpu_run.operations.empty();
    if (shared) add(std::move(download));
    if (auto input = device.input()) run(std::move(*input));
    for (const TileUse& use : uses) {
      if (resident(use) != nullptr) run(device.project(use, resident(use)));
    }
    for (const TileUse& use : uses) {
      if (resident(use) != nullptr || cpu_computes(use.tile)) continue;
      stream(use.tile, &own(device.project(use, nullptr)));
    }
    if (shared) add(std::move(cpu_run));
  }

  void give_to_cpu(const LinearOperations& device, const TileUse& use, Program::Download& download,
                   Program::CpuRun& share) {
    const LinearOperations cpu{*context_.cpu, device.linear};
    if (share.operations.empty()) {
      const auto from = device.sources();
      const auto to = cpu.sources();
      for (size_t i = 0; i < from.size(); ++i) {
        download.copies.push_back(copy_matrix(SPW_COPY_TO_HOST, to[i], from[i]));
      }
      if (auto input = cpu.input()) share.operations.push_back(own(std::move(*input)).view());
    }
    if (use.projection->accumulate) {
      download.copies.push_back(copy_matrix(SPW_COPY_TO_HOST, cpu.target(use), device.target(use)));
    }
    share.operations.push_back(own(cpu.project(use, store_.at_home(use.tile, Tier::ram))).view());
    share.uploads.push_back(copy_matrix(SPW_COPY_TO_DEVICE, device.target(use), cpu.target(use)));
  }

  void load_lookup_tiles() {
    for (TileId tile = 0; tile < store_.weights().tiles.size(); ++tile) {
      if (store_.weights().tiles[tile].role == TileRole::lookup && !store_.settled(tile)) {
        stream(tile, nullptr);
      }
    }
  }

  const ProgramContext& context_;
  const WeightStore& store_;
  size_t chunk_;
  Program& program_;
  std::vector<const Experts*> expert_steps_;
  uint32_t layer_ = 0;
  StateUse::Reads next_reads_;
  std::vector<spw_operation> run_;
};

}  // namespace

Program write_program(const ProgramContext& context, const Pass& pass) {
  Program program;
  std::deque<ProgramWriter> writers;
  for (size_t chunk = 0; chunk < context.chunks.size(); ++chunk) {
    writers.emplace_back(context, chunk, program).write_prologue();
  }
  const Model& model = context.chunks[0].model;
  std::vector<bool> skipped = pass.skipped;
  model.skip_borrowers(skipped);
  for (size_t index = 0; index <= model.blocks.size(); ++index) {
    if (pass.observe) writers[0].add(Program::Observe{index});
    if (index == model.blocks.size() || (!skipped.empty() && skipped[index])) continue;
    for (ProgramWriter& writer : writers) writer.write_block(model.blocks[index]);
  }
  writers.back().write_output();
  return program;
}

}  // namespace spillway
