#include "engine/program.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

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

class ProgramWriter {
 public:
  explicit ProgramWriter(const ProgramContext& context)
      : context_(context), device_(context.device), store_(context.store) {}

  Program write(const Pass& pass) && {
    const Model& model = device_.model;
    const PassShape& shape = device_.shape;
    model.for_each_step([&](const Step& step) {
      if (const auto* experts = std::get_if<Experts>(&step)) expert_steps_.push_back(experts);
    });
    std::vector<bool> skipped = pass.skipped;
    model.skip_borrowers(skipped);
    write_steps(model.prologue);
    for (size_t index = 0; index < model.blocks.size(); ++index) {
      if (pass.observe) add(Program::Observe{index});
      layer_ = model.blocks[index].layer;
      if (skipped.empty() || !skipped[index]) write_steps(model.blocks[index].steps);
      // So that a long pass can be interrupted.
      if (shape.tokens > most_replayed_tokens) end_run();
    }
    if (pass.observe) add(Program::Observe{model.blocks.size()});
    if (shape.outputs > 0) {
      if (shape.outputs < shape.tokens) resident(device_.select());
      write_step(model.output);
      if (model.logit_cap != 0) resident(device_.cap_logits());
      if (shape.top_k > 0) resident(device_.top_k());
    }
    load_lookup_tiles();
    end_run();
    return std::move(program_);
  }

 private:
  spw::Operation& own(spw::Operation operation) {
    return program_.operations.emplace_back(std::move(operation));
  }
  void resident(spw::Operation operation) { run_.push_back(own(std::move(operation)).view()); }

  void end_run() {
    static std::atomic<uint64_t> keys = 0;
    if (run_.empty()) return;
    const size_t fewest = store_.plan().caches_experts() ? fewest_replayed_between_experts
                                                         : fewest_replayed_operations;
    const bool replayed = device_.shape.tokens <= most_replayed_tokens && run_.size() >= fewest;
    program_.stages.emplace_back(Program::Run{std::exchange(run_, {}), replayed ? ++keys : 0});
  }
  void add(Program::Stage stage) {
    end_run();
    program_.stages.push_back(std::move(stage));
  }

  void stream(TileId tile, spw::Operation* operation) {
    if (!store_.settled(tile)) program_.loading_bytes += store_.tiles()[tile].extent.bytes;
    program_.route.push_back(tile);
    add(Program::Streamed{operation});
  }

  bool host_computes(TileId tile) const {
    return !context_.host_tiles.empty() && context_.host_tiles[tile] &&
           store_.on_host(tile) != nullptr;
  }

  void write_steps(std::span<const Step> steps) {
    for (const Step& step : steps) std::visit([this](const auto& next) { write_step(next); }, step);
  }
  void write_step(const Embed& embed) { resident(device_.embed(embed)); }
  void write_step(const Blend& blend) { resident(device_.blend(blend)); }

  spw_operand state(StateKind kind, int32_t type, uint64_t columns) const {
    const KvCache& cache = context_.cache;
    return cache.pool(kind).operand(cache.shape().step_of_layer.at(layer_), type, columns);
  }
  void write_step(const Attention& attention) {
    const int32_t type = context_.cache.shape().type;
    resident(device_.attend(attention, state(state_kind(attention), type, SPW_PAGE_SLOTS)));
  }
  void write_step(const DeltaNet& net) {
    resident(device_.recur(net, state(StateKind::recurrent, SPW_TYPE_F32, net.state_floats())));
  }

  void write_step(const Experts& experts) {
    const size_t index = std::ranges::find(expert_steps_, &experts) - expert_steps_.begin();
    const ExpertLayer& layer = context_.tiling.experts[index];
    std::byte* const table = context_.expert_table + layer.first * 3 * sizeof(void*);
    write_step(experts.router);
    resident(device_.route(experts, false));
    if (store_.plan().caches_experts()) {
      Program::Routed stage{index, &own(device_.compute_experts(experts, table))};
      if (context_.host != nullptr)
        stage.host = &own(context_.host->compute_experts(experts, nullptr));
      if (index + 1 < expert_steps_.size())
        stage.look_ahead = route_early(*expert_steps_[index + 1]);
      add(std::move(stage));
    } else {
      resident(device_.compute_experts(experts, table));
      // Which were chosen is never seen, so this is as many as could be.
      const uint64_t bytes =
          std::min<uint64_t>(device_.shape.tokens * layer.chosen, layer.count) * layer.bytes();
      program_.bytes[Tier::device] += bytes;
      program_.traffic[Road::device] += bytes;
    }
    resident(device_.mix(experts));
  }

  // The residual changes little from one layer to the next, so this finds most of its choices.
  std::vector<spw_operation> route_early(const Experts& next) {
    const std::vector<TileUse> uses = tile_uses(device_.model, context_.tiling, next.router);
    const auto at_hand = [&](const TileUse& use) { return store_.on_device(use.tile) != nullptr; };
    if (!context_.looks_ahead || device_.shape.tokens > most_host_expert_tokens ||
        !std::ranges::all_of(uses, at_hand)) {
      return {};
    }
    end_run();
    resident(device_.input(next.router));
    for (const TileUse& use : uses)
      resident(device_.project(next.router, use, store_.on_device(use.tile)));
    resident(device_.route(next, true));
    return std::exchange(run_, {});
  }

  void write_step(const Linear& linear) {
    const std::vector<TileUse> uses = tile_uses(device_.model, context_.tiling, linear);
    Program::Download download;
    Program::HostRun host_run;
    for (const TileUse& use : uses) {
      const uint64_t bytes = store_.tiles()[use.tile].extent.bytes;
      program_.bytes[store_.tier(use.tile)] += bytes;
      program_.traffic.add(store_.tier(use.tile), host_computes(use.tile), bytes);
      if (host_computes(use.tile)) give_to_host(linear, use, download, host_run);
    }

    const bool shared = !host_run.operations.empty();
    if (shared) add(std::move(download));
    resident(device_.input(linear));
    for (const TileUse& use : uses) {
      const std::byte* weights = store_.on_device(use.tile);
      if (weights != nullptr) resident(device_.project(linear, use, weights));
    }
    for (const TileUse& use : uses) {
      if (store_.on_device(use.tile) != nullptr || host_computes(use.tile)) continue;
      stream(use.tile, &own(device_.project(linear, use, nullptr)));
    }
    if (shared) add(std::move(host_run));
  }

  void give_to_host(const Linear& linear, const TileUse& use, Program::Download& download,
                    Program::HostRun& run) {
    const OperationWriter& host = *context_.host;
    if (run.operations.empty()) {
      const auto from = device_.sources(linear);
      const auto to = host.sources(linear);
      for (size_t i = 0; i < from.size(); ++i) {
        download.copies.push_back(copy_matrix(SPW_COPY_TO_HOST, to[i], from[i]));
      }
      run.operations.push_back(own(host.input(linear)).view());
    }
    const spw_operand on_device = device_.target(linear, use);
    const spw_operand on_host = host.target(linear, use);
    if (use.projection->accumulate) {
      download.copies.push_back(copy_matrix(SPW_COPY_TO_HOST, on_host, on_device));
    }
    run.operations.push_back(own(host.project(linear, use, store_.on_host(use.tile))).view());
    run.uploads.push_back(copy_matrix(SPW_COPY_TO_DEVICE, on_device, on_host));
  }

  void load_lookup_tiles() {
    for (TileId tile = 0; tile < store_.tiles().size(); ++tile) {
      if (store_.tiles()[tile].role == TileRole::lookup && !store_.settled(tile)) {
        stream(tile, nullptr);
      }
    }
  }

  const ProgramContext& context_;
  const OperationWriter& device_;
  const TileStore& store_;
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
