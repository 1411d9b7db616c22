#include "pass/program.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "pass/secondary_operands.hpp"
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

std::span<std::byte> packed_memory(const OperationWriter& writer) {
  return {writer.workspace + writer.layout.packed, writer.layout.packed_bytes};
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
    if (context.memory.relay() != nullptr) secondaries_.emplace(writer, context.memory);
  }

  void write_prologue() {
    if (chunk_ > 0) add(Program::Inputs{chunk_});
    emit_steps(writer.model.prologue, *this);
    if (in_span()) end_run();
  }
  void write_block(const Block& block) {
    layer_ = block.layer;
    for (std::span<const Step> left = block.steps; !left.empty();) {
      const bool divided =
          divides_tokens() && left.size() > 1 &&
          form_gated_unit(std::get_if<Linear>(&left[0]), std::get_if<Linear>(&left[1]));
      if (divided) {
        divide_unit(std::get<Linear>(left[0]), std::get<Linear>(left[1]));
      } else {
        emit_steps(left.first(1), *this);
      }
      left = left.subspan(divided ? 2 : 1);
    }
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
  bool divides_tokens() const {
    const auto& tokens = context_.unit_tokens.values;
    return std::any_of(tokens.begin() + 1, tokens.end(), [](uint64_t count) { return count > 0; });
  }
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

  void stream(TileId tile, const Program::Streamed& stage) {
    Route& route = program_.route;
    const bool is_repeated = chunk_ == 0 ? !route.empty() && route.tiles.back() == tile
                                         : std::ranges::count(route.tiles, tile) > 0;
    if (!store_.settled(tile) && !is_repeated)
      program_.loading_bytes += store_.weights().tiles[tile].extent.bytes;
    route.tiles.push_back(tile);
    route.devices.push_back(stage.device);
    add(stage);
  }

  // A tile is computed at its home in the pass that loads it.
  size_t device_of(TileId tile) const {
    const Placement& placement = store_.plan().placements[tile];
    return placement.tier == Tier::device && !store_.settled(tile) ? placement.device
                                                                   : context_.devices[tile];
  }

  bool cpu_computes(TileId tile) const {
    return !context_.cpu_tiles.empty() && context_.cpu_tiles[tile] &&
           store_.at_home(tile, Tier::ram) != nullptr;
  }

  std::byte* resident(const TileUse& use, size_t device = 0) const {
    return store_.at_home(use.tile, Tier::device, device);
  }

  spw_operand state(StateKind kind, uint32_t part, int32_t type, uint64_t columns) const override {
    const KvCache& cache = context_.memory.cache();
    return cache.pool(kind).operand(cache.shape().offsets.at({layer_, kind, part}), type, columns);
  }

  void compute(const Experts& experts) override {
    const size_t index = std::ranges::find(expert_steps_, &experts) - expert_steps_.begin();
    const ExpertLayer& layer = store_.weights().experts[index];
    const auto table = [&](size_t device) {
      return context_.memory.buffers(device).expert_table() + layer.first * sizeof(Parts);
    };
    spw::Operation operation = ExpertOperations{writer, experts}.compute(table(0));
    if (context_.sees_routing) {
      Program::Routed stage{index, &own(std::move(operation))};
      if (context_.cpu != nullptr) {
        stage.cpu = &own(ExpertOperations{*context_.cpu, experts}.compute(nullptr));
      }
      for (size_t device = 1; device < store_.devices().size(); ++device) {
        if (store_.device_slots(layer.first, device) == 0) continue;
        const SecondaryWriter& there = secondaries_.value().on(device);
        stage.secondary[device] = {&own(ExpertOperations{there, experts}.compute(table(device))),
                                   there.scratch};
        const ExpertOperations relayed{secondaries_.value().relay(), experts};
        stage.relayed_outputs = static_cast<std::byte*>(relayed.outputs.data);
        stage.relayed_rows = static_cast<int32_t*>(relayed.choices.data);
        stage.idle[0] = packed_memory(writer);
        stage.idle[device] = packed_memory(there);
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
    if (context_.memory.policy() == nullptr || in_span() || !store_.plan().caches_experts() ||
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
    Program::CpuRun cpu_run;
    SecondaryShares shares;
    for (const TileUse& use : uses) {
      const size_t index = device_of(use.tile);
      count_bytes(use.tile);
      count_traffic(use.tile, index);
      if (cpu_computes(use.tile)) give_to_cpu(device, use, shares.sent, cpu_run);
      if (index > 0) secondaries_.value().share_tile(shares, index, linear, use);
    }

    if (!shares.sent.empty()) add(Program::Download{shares.sent});
    if (auto input = device.input()) run(std::move(*input));
    for (const TileUse& use : uses) {
      if (resident(use) != nullptr) run(device.project(use, resident(use)));
    }
    for (const auto& [index, share] : shares.of) start_share(linear, index, share);
    for (const TileUse& use : uses) {
      const size_t index = device_of(use.tile);
      if (resident(use, index) != nullptr || cpu_computes(use.tile)) continue;
      if (index == 0) {
        stream(use.tile, {&own(device.project(use, nullptr))});
        continue;
      }
      const SecondaryWriter& there = secondaries_.value().on(index);
      stream(use.tile,
             {&own(LinearOperations{there, linear}.project(use, nullptr)), index, there.scratch});
    }
    for (const auto& [index, share] : shares.of) add(Program::Download{share.out, index});
    if (!cpu_run.operations.empty()) add(std::move(cpu_run));
    for (const auto& [index, share] : shares.of) add(Program::Upload{share.returned, 0, index});
  }

  // Only the residual then crosses the links, with the tiles that a device lacks.
  void divide_unit(const Linear& gate_and_up, const Linear& down) {
    const PerDevice<uint64_t>& tokens = context_.unit_tokens;
    const SecondaryShares shares = secondaries_.value().share_tokens(tokens, gate_and_up, down);
    std::map<size_t, SecondaryWriter> parts;
    if (tokens[0] > 0) parts.emplace(0, SecondaryWriter{writer, {}});
    add(Program::Download{shares.sent});
    for (const auto& [device, share] : shares.of) {
      add(Program::Upload{share.in, device, 0});
      parts.emplace(device, secondaries_.value().on(device));
    }
    for (auto& [device, part] : parts) part.shape.tokens = tokens[device];
    for (const Linear* linear : {&gate_and_up, &down}) project_in_parts(*linear, parts);
    for (const auto& [device, share] : shares.of) add(Program::Download{share.out, device});
    for (const auto& [device, share] : shares.of) add(Program::Upload{share.returned, 0, device});
  }

  // Tile by tile on all devices, since waiting for one's tile must not leave the others idle.
  void project_in_parts(const Linear& linear, const std::map<size_t, SecondaryWriter>& parts) {
    const auto run_on = [&](size_t device, spw::Operation operation) {
      add(Program::Run{{own(std::move(operation)).view()}, 0, device, parts.at(device).scratch});
    };
    for (const auto& [device, part] : parts) {
      if (auto input = LinearOperations{part, linear}.input()) run_on(device, std::move(*input));
    }
    for (const TileUse& use : LinearOperations{writer, linear}.uses()) {
      count_bytes(use.tile);
      const Placement& home = store_.plan().placements[use.tile];
      // It visits the others from its home.
      const bool comes_home = home.tier == Tier::device && !store_.settled(use.tile);
      if (comes_home) stream(use.tile, {nullptr, home.device});
      for (const auto& [device, part] : parts) {
        count_traffic(use.tile, device);
        std::byte* const weights = resident(use, device);
        spw::Operation operation = LinearOperations{part, linear}.project(use, weights);
        if (weights != nullptr) {
          run_on(device, std::move(operation));
        } else {
          stream(use.tile, {&own(std::move(operation)), device, part.scratch});
        }
      }
    }
  }

  void count_bytes(TileId tile) {
    program_.bytes[store_.plan().placements[tile].tier] +=
        store_.weights().tiles[tile].extent.bytes;
  }
  void count_traffic(TileId tile, size_t device) {
    const uint64_t bytes = store_.weights().tiles[tile].extent.bytes;
    const Tier tier = store_.plan().placements[tile].tier_for(device);
    add_traffic(program_.traffic, tier, cpu_computes(tile), bytes);
    if (device == 0) return;
    program_.secondary_traffic[device][tier == Tier::device ? Road::device : Road::link] += bytes;
  }

  // Its input, and the tiles that it holds.
  void start_share(const Linear& linear, size_t device, const SecondaryShare& share) {
    const SecondaryWriter& secondary = secondaries_.value().on(device);
    const LinearOperations there{secondary, linear};
    std::vector<spw_operation> operations;
    if (auto input = there.input()) operations.push_back(own(std::move(*input)).view());
    for (const TileUse& use : share.uses) {
      std::byte* const weights = resident(use, device);
      if (weights != nullptr) operations.push_back(own(there.project(use, weights)).view());
    }
    add(Program::Upload{share.in, device, 0});
    if (!operations.empty()) add(Program::Run{std::move(operations), 0, device, secondary.scratch});
  }

  void give_to_cpu(const LinearOperations& device, const TileUse& use, std::vector<spw_copy>& sent,
                   Program::CpuRun& share) {
    const LinearOperations cpu{*context_.cpu, device.linear};
    if (share.operations.empty()) {
      const auto from = device.sources();
      const auto to = cpu.sources();
      for (size_t i = 0; i < from.size(); ++i) {
        sent.push_back(copy_matrix(SPW_COPY_TO_HOST, to[i], from[i]));
      }
      if (auto input = cpu.input()) share.operations.push_back(own(std::move(*input)).view());
    }
    if (use.projection->accumulate) {
      sent.push_back(copy_matrix(SPW_COPY_TO_HOST, cpu.target(use), device.target(use)));
    }
    share.operations.push_back(own(cpu.project(use, store_.at_home(use.tile, Tier::ram))).view());
    share.uploads.push_back(copy_matrix(SPW_COPY_TO_DEVICE, device.target(use), cpu.target(use)));
  }

  void load_lookup_tiles() {
    for (TileId tile = 0; tile < store_.weights().tiles.size(); ++tile) {
      if (store_.weights().tiles[tile].role == TileRole::lookup && !store_.settled(tile)) {
        stream(tile, {});
      }
    }
  }

  const ProgramContext& context_;
  const WeightStore& store_;
  size_t chunk_;
  Program& program_;
  std::vector<const Experts*> expert_steps_;
  std::optional<SecondaryOperands> secondaries_;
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
