#include "engine/workspace.hpp"

#include <algorithm>
#include <utility>

#include "tiers/tile.hpp"

namespace spillway {

namespace {

uint64_t most_packed_bytes(const Model& model, const KernelSet& kernels, const PassShape& shape) {
  const auto bytes = [&](const Linear& linear, uint64_t tokens) {
    return kernels.packed_bytes(tokens, model.tensors[linear.projections[0].weights].columns,
                                weight_types(model, linear));
  };
  uint64_t most = shape.outputs > 0 ? bytes(model.output, shape.outputs) : 0;
  model.for_each_step([&](const Step& step) {
    if (const Linear* linear = linear_of(step)) most = std::max(most, bytes(*linear, shape.tokens));
  });
  return most;
}

// The parts of a pass that take turns in the same memory.
enum Phase : size_t { prologue_phase, attention_phase, feed_forward_phase, phase_count };

std::array<ActivationWidths, phase_count> widths_by_phase(const Model& model) {
  std::array<ActivationWidths, phase_count> widths{};
  for (const Step& step : model.prologue) model.widen(step, widths[prologue_phase]);
  for (const Block& block : model.blocks) {
    const Phase phase = block.kind == Block::Kind::attention ? attention_phase : feed_forward_phase;
    for (const Step& step : block.steps) model.widen(step, widths[phase]);
  }
  return widths;
}

}  // namespace

uint64_t weight_types(const Model& model, const Linear& linear) {
  uint64_t mask = 0;
  for (const Projection& projection : linear.projections) {
    mask |= uint64_t{1} << model.tensors[projection.weights].type;
  }
  return mask;
}

Workspace::Workspace(const Model& model, const KernelSet& kernels, const PassShape& shape) {
  uint64_t next = 0;
  const auto take = [&](uint64_t bytes) {
    const uint64_t offset = next;
    next += spw::round_up(bytes, device_alignment);
    scratch = std::max(scratch, next);
    return offset;
  };
  const auto place = [&](size_t index, uint64_t rows, uint64_t width) {
    strides[index] = width * sizeof(float);
    activations[index] = take(rows * strides[index]);
  };

  positions = take(shape.tokens * sizeof(int32_t));
  outputs = take(shape.outputs * sizeof(int32_t));
  segments = take(shape.segments * sizeof(spw_segment));
  recurrences = take(shape.segments * sizeof(spw_delta_segment));
  bool windowed = false;
  uint64_t chosen = 0;
  model.for_each_step([&](const Step& step) {
    if (const auto* embed = std::get_if<Embed>(&step)) {
      lookups.push_back({embed->table, take(shape.tokens * sizeof(void*))});
    } else if (const auto* attention = std::get_if<Attention>(&step)) {
      windowed = windowed || attention->window > 0;
    } else if (const auto* experts = std::get_if<Experts>(&step)) {
      chosen = std::max(chosen, shape.tokens * experts->chosen);
    }
  });
  words = take(shape.table_words * sizeof(int32_t));
  window_words = windowed ? take(shape.table_words * sizeof(int32_t)) : words;
  input_bytes = next;
  packed = take(most_packed_bytes(model, kernels, shape));
  choices[0] = take(chosen * sizeof(int32_t));

  // An activation that outlives its block, or that several phases use, has memory of its own.
  auto widths = widths_by_phase(model);
  for (size_t index = 0; index < activation_count; ++index) {
    const auto used = [&](const ActivationWidths& phase) { return phase[index] > 0; };
    if (index > static_cast<size_t>(Activation::layer_inputs) &&
        std::ranges::count_if(widths, used) < 2) {
      continue;
    }
    uint64_t widest = 0;
    for (auto& phase : widths) widest = std::max(widest, std::exchange(phase[index], 0));
    place(index, shape.tokens, widest);
  }
  const uint64_t shared = next;
  const auto begin_phase = [&](Phase phase) {
    next = shared;
    for (size_t index = 0; index < activation_count; ++index) {
      if (widths[phase][index] > 0) place(index, shape.tokens, widths[phase][index]);
    }
  };

  begin_phase(prologue_phase);
  for (Lookup& lookup : lookups) {
    lookup.stride = spw::round_up(model.tensors[lookup.table].row_bytes, 16);
    lookup.rows = take(shape.tokens * lookup.stride);
  }

  begin_phase(attention_phase);

  begin_phase(feed_forward_phase);
  choices[1] = take(chosen * sizeof(int32_t));
  for (uint64_t& offset : choice_weights) offset = take(chosen * sizeof(float));
  expert_outputs = take(chosen * model.hidden() * sizeof(float));

  next = shared;
  selected = take(shape.outputs * model.hidden() * sizeof(float));
  place(static_cast<size_t>(Activation::logits), shape.outputs, model.vocabulary());
  top_values = take(shape.outputs * shape.top_k * sizeof(float));
  top_indices = take(shape.outputs * shape.top_k * sizeof(int32_t));
}

}  // namespace spillway
