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

spw_copy copy_matrix(int32_t direction, const spw_operand& to, const spw_operand& from) {
  return make_copy(direction, to.data, from.data, from.columns * sizeof(float), from.rows,
                   to.stride, from.stride);
}

class ProgramWriter : public Emitter {
 public:
  explicit ProgramWriter(const ProgramContext& context)
      : Emitter(context.device), context_(context), store_(context.memory.store()) {}

  Program write(const Pass& pass) && {
    const Model& model = writer.model;
    const PassShape& shape = writer.shape;
    model.for_each_step([&](const Step& step) {
      if (const auto* experts = std::get_if<Experts>(&step)) expert_steps_.push_back(experts);
    });
    std::vector<bool> skipped = pass.skipped;
    model.skip_borrowers(skipped);
    emit_steps(model.prologue, *this);
    for (size_t index = 0; index < model.blocks.size(); ++index) {
      if (pass.observe) add(Program::Observe{index});
      layer_ = model.blocks[index].layer;
      if (skipped.empty() || !skipped[index]) emit_steps(model.blocks[index].steps, *this);
      // So that a long pass can be interrupted.
      if (shape.tokens > most_replayed_tokens) end_run();
    }
    if (pass.observe) add(Program::Observe{model.blocks.size()});
    emit_output(*this);
    load_lookup_tiles();
    end_run();
    return std::move(program_);
  }

 private:
  spw::Operation& own(spw::Operation operation) {
    return program_.operations.emplace_back(std::move(operation));
  }
  void run(spw::Operation operation) override { run_.push_back(own(std::move(operation)).view()); }

  void end_run() {
    static std::atomic<uint64_t> keys = 0;
    if (run_.empty()) return;
    const size_t fewest = store_.plan().caches_experts() ? fewest_replayed_between_experts
                                                         : fewest_replayed_operations;
    const bool replayed = writer.shape.tokens <= most_replayed_tokens && run_.size() >= fewest;
    program_.stages.emplace_back(Program::Run{std::exchange(run_, {}), replayed ? ++keys : 0});
  }
  void add(Program::Stage stage) {
    end_run();
    program_.stages.push_back(std::move(stage));
  }

  void stream(TileId tile, spw::Operation* operation) {
    if (!store_.settled(tile)) program_.loading_bytes += store_.weights().tiles[tile].extent.bytes;
    program_.route.push_back(tile);
    add(Program::Streamed{operation});
  }

  bool cpu_computes(TileId tile) const {
    return !context_.cpu_tiles.empty() && context_.cpu_tiles[tile] &&
           store_.at_home(tile, Tier::ram) != nullptr;
  }

  std::byte* resident(const TileUse& use) const { return store_.at_home(use.tile, Tier::device); }

  spw_operand state(StateKind kind, int32_t type, uint64_t columns) const override {
    const KvCache& cache = context_.memory.cache();
    return cache.pool(kind).operand(cache.shape().step_of_layer.at({layer_, kind}), type, columns);
  }

  void compute(const Experts& experts) override {
    const size_t index = std::ranges::find(expert_steps_, &experts) - expert_steps_.begin();
    const ExpertLayer& layer = store_.weights().experts[index];
    spw::Operation operation = ExpertOperations{writer, experts}.compute(
        context_.memory.expert_table() + layer.first * sizeof(Parts));
    if (store_.plan().caches_experts()) {
      Program::Routed stage{index, &own(std::move(operation))};
      if (context_.cpu != nullptr) {
        stage.cpu = &own(ExpertOperations{*context_.cpu, experts}.compute(nullptr));
      }
      if (index + 1 < expert_steps_.size())
        stage.look_ahead = route_early(*expert_steps_[index + 1]);
      return add(std::move(stage));
    }
    run(std::move(operation));
    // Which were chosen is never seen, so this is as many as could be.
    const uint64_t bytes =
        std::min<uint64_t>(writer.shape.tokens * layer.chosen, layer.count) * layer.bytes();
    program_.bytes[Tier::device] += bytes;
    program_.traffic[Road::device] += bytes;
  }

  // The residual changes little from one layer to the next, so this finds most of its choices.
  std::vector<spw_operation> route_early(const Experts& next) {
    const LinearOperations router{writer, next.router};
    const std::vector<TileUse> uses = router.uses();
    if (context_.memory.policy() == nullptr || writer.shape.tokens > most_cpu_expert_tokens ||
        !std::ranges::all_of(uses, [&](const TileUse& use) { return resident(use) != nullptr; })) {
      return {};
    }
    end_run();
    run(router.input());
    for (const TileUse& use : uses) run(router.project(use, resident(use)));
    run(ExpertOperations{writer, next, 1}.route());
    return std::exchange(run_, {});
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
    run(device.input());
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
      share.operations.push_back(own(cpu.input()).view());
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
  std::vector<const Experts*> expert_steps_;
  uint32_t layer_ = 0;
  Program program_;
  std::vector<spw_operation> run_;
};

}  // namespace

Program write_program(const ProgramContext& context, const Pass& pass) {
  return ProgramWriter(context).write(pass);
}

}  // namespace spillway
