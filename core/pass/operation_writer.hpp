// Names a pass's activations and a model's vectors as operands, in one kernel set's memory.
#pragma once

#include <algorithm>

#include "pass/workspace.hpp"
#include "spillway/operations.hpp"

namespace spillway {

// Null stays a valid base, for operations that are only measured.
inline void* offset_from(const void* base, uint64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base) + bytes);
}

template <class Number>
spw_attribute number(const char* name, Number value) {
  return {name, static_cast<double>(value)};
}

// Those that are 0 are left out, so that a kernel set need know only what a model uses.
inline spw::Operation with_those_set(spw::Operation operation,
                                     std::initializer_list<spw_attribute> attributes) {
  std::ranges::copy_if(attributes, std::back_inserter(operation.attributes),
                       [](const spw_attribute& attribute) { return attribute.value != 0; });
  return operation;
}

struct OperationWriter {
  const Footprint& footprint;
  PassShape shape;
  Workspace layout;
  std::byte* workspace = nullptr;
  std::span<float* const> vectors;  // empty when only the shapes matter
  const Model& model = footprint.model();

  void* at(uint64_t offset) const { return offset_from(workspace, offset); }
  spw_operand activation(Activation which, uint64_t rows, uint64_t columns) const {
    return {at(layout.activations[which]), rows, columns, layout.strides[which], SPW_TYPE_F32};
  }
  // With a row for each token.
  spw_operand activation(Activation which, uint64_t columns) const {
    return activation(which, shape.tokens, columns);
  }
  spw_operand columns_of(Activation which, uint64_t first, uint64_t count) const {
    spw_operand part = activation(which, count);
    part.data = offset_from(part.data, first * sizeof(float));
    return part;
  }
  spw_operand tokens() const { return spw::integers(at(layout.tokens), shape.tokens); }
  spw_operand positions() const { return spw::integers(at(layout.positions), shape.tokens); }
  spw_operand segments() const {
    return spw::integers(at(layout.segments), shape.segments, sizeof(spw_segment) / 4);
  }
  spw_operand tables(StateKind kind) const {
    return spw::integers(at(kind == StateKind::windowed ? layout.window_words : layout.words),
                         shape.table_words);
  }
  spw_operand recurrences() const {
    return spw::integers(at(layout.recurrences), shape.segments, sizeof(spw_delta_segment) / 4);
  }
  spw_operand vector(std::optional<VectorId> id, uint64_t rows = 1) const {
    if (!id) return spw::absent;
    return spw::floats(vectors.empty() ? nullptr : vectors[*id], rows,
                       model.vectors[*id].size() / rows);
  }
};

// Takes the operations of steps, to run them or to measure them.
class Emitter {
 public:
  explicit Emitter(const OperationWriter& operands) : writer(operands) {}
  virtual ~Emitter() = default;

  // Of the device's own, without matrices.
  virtual void run(spw::Operation operation) = 0;
  // These two take their weights from wherever they lie.
  virtual void project(const Linear& linear) = 0;
  virtual void compute(const Experts& experts) = 0;
  // One of this layer's parts of the pages of that kind.
  virtual spw_operand state(StateKind kind, uint32_t part, int32_t type,
                            uint64_t columns) const = 0;
  // Of the pages of full attention, the next operation reads only what these rows list, unless they
  // are absent. They number slots, or pools of several. Or it reads none, and only writes.
  virtual void next_reads_only(const Selection& /*selection*/, const spw_operand& /*rows*/,
                               uint32_t /*pool*/) {}
  virtual void next_reads_no_pages() {}

  const OperationWriter& writer;
};

}  // namespace spillway
