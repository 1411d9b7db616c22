#include "pass/workspace.hpp"

#include <algorithm>
#include <utility>

#include "plan/cost_model.hpp"

namespace spillway {

uint64_t weight_types(const Model& model, const Linear& linear) {
  uint64_t mask = 0;
  for (const Projection& projection : linear.projections) {
    mask |= uint64_t{1} << model.tensors[projection.weights].type;
  }
  return mask;
}

Workspace::Workspace(const Footprint& footprint, const KernelSet& kernels, const PassShape& shape,
                     uint64_t own_start, uint64_t shared_start) {
  const Model& model = footprint.model();
  uint64_t next = own_start;
  const auto take = [&](uint64_t bytes) {
    const uint64_t offset = next;
    next += spw::round_up(bytes, device_alignment);
    scratch = std::max(scratch, next);
    return offset;
  };
  const auto place = [&](size_t index, uint64_t rows, uint64_t width) {
    strides.values[index] = width * sizeof(float);
    activations.values[index] = take(rows * strides.values[index]);
  };

  positions = take(shape.tokens * sizeof(int32_t));
  tokens = take(shape.tokens * sizeof(int32_t));
  outputs = take(shape.outputs * sizeof(int32_t));
  segments = take(shape.segments * sizeof(spw_segment));
  recurrences = take(shape.segments * sizeof(spw_delta_segment));
  uint64_t chosen = 0;
  Per<Phase, 4, PerActivation> widths;
  for (const StepNeeds& step : footprint.steps()) {
    const auto widen = [&](Activation which, uint64_t columns) {
      widths[step.phase][which] = std::max(widths[step.phase][which], columns);
    };
    for (const auto& [which, columns] : step.writes) widen(which, columns);
    if (step.reads.rows != nullptr) {
      const uint64_t count = shape.tokens * step.reads.rows->rows_per_token();
      lookups.push_back({step.reads.rows, count, take(count * sizeof(void*))});
    }
    if (step.reads.experts) chosen = std::max(chosen, shape.tokens * step.reads.experts->chosen);
    const uint64_t rows = step.phase == Phase::output ? shape.outputs : shape.tokens;
    if (step.reads.projections == nullptr || rows == 0) continue;
    for (const Projection& projection : step.reads.projections->projections) {
      const Tensor& tensor = model.tensors[projection.weights];
      if (step.phase != Phase::output) widen(projection.out, projection.column + tensor.rows);
      packed_bytes = std::max(
          packed_bytes,
          kernels.packed_bytes(rows, tensor.columns, weight_types(model, *step.reads.projections)));
    }
  }
  words = take(shape.table_words * sizeof(int32_t));
  const bool windowed = footprint.kv().has(StateKind::windowed);
  window_words = windowed ? take(shape.table_words * sizeof(int32_t)) : words;
  inputs_end = next;
  choices[0] = take(chosen * sizeof(int32_t));

  // An activation that outlives its block, or that several phases use, has memory of its own.
  for (size_t index = 0; index < activation_count; ++index) {
    const auto used = [&](const PerActivation& phase) { return phase.values[index] > 0; };
    if (index > static_cast<size_t>(Activation::layer_inputs) &&
        std::ranges::count_if(widths.values, used) < 2) {
      continue;
    }
    uint64_t widest = 0;
    for (auto& phase : widths.values)
      widest = std::max(widest, std::exchange(phase.values[index], 0));
    place(index, shape.tokens, widest);
    if (index != static_cast<size_t>(Activation::layer_inputs)) continue;
    own_end = next;
    next = std::max(next, shared_start);
  }
  packed = take(packed_bytes);
  const uint64_t shared = next;
  const auto begin_phase = [&](Phase phase) {
    next = shared;
    for (size_t index = 0; index < activation_count; ++index) {
      const uint64_t width = widths[phase].values[index];
      if (width > 0) place(index, shape.tokens, width);
    }
  };

  begin_phase(Phase::prologue);
  for (Lookup& lookup : lookups) {
    lookup.stride = spw::round_up(model.tensors[lookup.step->table].row_bytes, 16);
    lookup.rows = take(lookup.count * lookup.stride);
  }

  begin_phase(Phase::attention);

  begin_phase(Phase::feed_forward);
  const uint64_t guessed = chosen / shape.tokens * std::min(shape.tokens, most_narrow_tokens);
  for (uint64_t& offset : std::span(choices).subspan(1)) offset = take(guessed * sizeof(int32_t));
  for (uint64_t& offset : choice_weights) offset = take(chosen * sizeof(float));
  expert_outputs = take(chosen * model.hidden() * sizeof(float));

  next = shared;
  selected = take(shape.outputs * model.hidden() * sizeof(float));
  place(static_cast<size_t>(Activation::logits), shape.outputs, model.vocabulary());
  top_values = take(shape.outputs * shape.top_k * sizeof(float));
  top_indices = take(shape.outputs * shape.top_k * sizeof(int32_t));
}

}  // namespace spillway
