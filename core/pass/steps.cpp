#include "pass/steps.hpp"

#include "pass/steps/attention.hpp"
#include "pass/steps/blend.hpp"
#include "pass/steps/block_indexer.hpp"
#include "pass/steps/compressed_attention.hpp"
#include "pass/steps/convolution.hpp"
#include "pass/steps/delta_net.hpp"
#include "pass/steps/embed.hpp"
#include "pass/steps/experts.hpp"
#include "pass/steps/indexer.hpp"
#include "pass/steps/latent_attention.hpp"
#include "pass/steps/linear.hpp"
#include "pass/steps/streams.hpp"

namespace spillway {

namespace {

StepNeeds needs_of_step(const Step& step, const Model& model, int32_t cache_type) {
  return std::visit([&](const auto& kind) { return needs_of(kind, model, cache_type); }, step);
}

// Finds the scratch that a pass takes, without a device's memory or a plan.
class Measurer : public Emitter {
 public:
  enum class Scope { measure_all, check_all, check_shared };
  Measurer(const OperationWriter& operands, const KernelSet& kernels, Scope scope)
      : Emitter(operands), kernels_(kernels), scope_(scope) {}

  uint64_t workspace_bytes() {
    emit_steps(writer.model.prologue, *this);
    for (const Block& block : writer.model.blocks) emit_steps(block.steps, *this);
    emit_output(*this);
    return writer.layout.scratch + scratch_;
  }

  void run(spw::Operation operation) override {
    if (scope_ != Scope::check_shared) measure(operation);
  }
  void project(const Linear& linear) override {
    const LinearOperations operations{writer, linear};
    if (const auto input = operations.input()) measure(*input);
    for (const TileUse& use : operations.uses()) {
      // The first tile of a tensor is its largest.
      if (use.first_row == 0) measure(operations.project(use, nullptr));
    }
  }
  void compute(const Experts& experts) override {
    measure(ExpertOperations{writer, experts}.compute(nullptr));
  }
  spw_operand state(StateKind kind, uint32_t /*part*/, int32_t type,
                    uint64_t columns) const override {
    return {nullptr, most_pool_pages, columns, writer.footprint.kv().pages[kind].bytes(), type};
  }

 private:
  void measure(const spw::Operation& operation) {
    if (scope_ != Scope::measure_all) kernels_.check(operation.view());
    scratch_ = std::max(scratch_, kernels_.scratch_bytes(operation.view()));
  }

  const KernelSet& kernels_;
  Scope scope_;
  uint64_t scratch_ = 0;
};

uint64_t measure(const Footprint& footprint, const KernelSet& kernels, const PassShape& shape,
                 Measurer::Scope scope) {
  const OperationWriter writer{footprint, shape, Workspace(footprint, kernels, shape)};
  return Measurer(writer, kernels, scope).workspace_bytes();
}

}  // namespace

void emit_steps(std::span<const Step> steps, Emitter& out) {
  for (const Step& step : steps) std::visit([&](const auto& kind) { emit(kind, out); }, step);
}

void emit_output(Emitter& out) {
  const OperationWriter& w = out.writer;
  const uint64_t outputs = w.shape.outputs;
  if (outputs == 0) return;
  emit_steps(w.model.epilogue, out);
  if (outputs < w.shape.tokens) {
    out.run({SPW_SELECT,
             {spw::floats(w.at(w.layout.selected), outputs, w.model.hidden()),
              w.activation(Activation::residual, w.model.hidden()),
              spw::integers(w.at(w.layout.outputs), outputs)}});
  }
  out.project(w.model.output);
  const spw_operand logits = w.activation(Activation::logits, outputs, w.model.vocabulary());
  if (w.model.logit_cap != 0) {
    out.run({SPW_BLEND, {logits, logits}, {number("scale", 1), number("cap", w.model.logit_cap)}});
  }
  if (w.shape.top_k == 0) return;
  out.run({SPW_TOP_K,
           {spw::floats(w.at(w.layout.top_values), outputs, w.shape.top_k),
            spw::integers(w.at(w.layout.top_indices), outputs, w.shape.top_k), logits},
           {{"scale", 1}}});
}

Footprint footprint_of(const Model& model, Runtime& runtime) {
  const Pipeline& pipeline = runtime.pipeline();
  std::vector<StepNeeds> steps;
  const auto add = [&](StepNeeds needs, uint32_t layer, Phase phase) {
    needs.layer = layer;
    needs.phase = phase;
    steps.push_back(std::move(needs));
  };
  const int32_t type = pipeline.cache_type;
  for (const Step& step : model.prologue) add(needs_of_step(step, model, type), 0, Phase::prologue);
  for (const Block& block : model.blocks) {
    const Phase phase =
        block.kind == Block::Kind::attention ? Phase::attention : Phase::feed_forward;
    for (const Step& step : block.steps) add(needs_of_step(step, model, type), block.layer, phase);
  }
  for (const Step& step : model.epilogue) {
    add(needs_of_step(step, model, type), model.layers, Phase::feed_forward);
  }
  add(needs_of(model.output, model, type), model.layers, Phase::output);
  Footprint footprint(
      model, std::move(steps), pipeline, [&runtime](const Footprint& self, const PassShape& shape) {
        uint64_t most = 0;
        for (const Device* device : runtime.devices()) {
          most =
              std::max(most, measure(self, device->kernels, shape, Measurer::Scope::measure_all));
        }
        return most;
      });
  // Some operations run only in a long context.
  for (const uint64_t context : {2, 1 << 20}) {
    measure(footprint, runtime.device().kernels, chain_shape(2, 1, context),
            Measurer::Scope::check_all);
  }
  return footprint;
}

uint64_t shared_workspace_bytes(const Footprint& footprint, const KernelSet& kernels,
                                const PassShape& shape) {
  return measure(footprint, kernels, shape, Measurer::Scope::check_shared);
}

uint64_t block_bytes(const Model& model, const Block& block) {
  uint64_t bytes = 0;
  for (const Step& step : block.steps) {
    const StepNeeds::Reads reads = needs_of_step(step, model, SPW_TYPE_KV_F16).reads;
    if (reads.experts) bytes += reads.experts->chosen * reads.experts->bytes();
    if (reads.projections == nullptr) continue;
    for (const Projection& next : reads.projections->projections) {
      bytes += model.tensors[next.weights].bytes();
    }
  }
  return bytes;
}

}  // namespace spillway
