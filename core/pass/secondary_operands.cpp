#include "pass/secondary_operands.hpp"

#include <utility>

namespace spillway {

namespace {

OperationWriter relay_writer(const OperationWriter& main, ModelMemory& memory) {
  PassShape bare = main.shape;
  bare.table_words = 0;
  return {main.footprint, main.shape, Workspace(main.footprint, memory.device().kernels, bare),
          memory.relay()};
}

spw_operand rows_of(spw_operand matrix, uint64_t first, uint64_t count) {
  matrix.data = offset_from(matrix.data, first * matrix.stride);
  matrix.rows = count;
  return matrix;
}

spw_operand unit_output(const OperationWriter& writer, const Linear& down) {
  const Projection& projection = down.projections[0];
  return writer.columns_of(projection.out, projection.column,
                           writer.model.tensors[projection.weights].rows);
}

// With what it adds to, which as a rule is the residual that it reads.
std::vector<spw_operand> unit_inputs(const OperationWriter& writer, const Linear& gate_and_up,
                                     const Linear& down) {
  std::vector<spw_operand> inputs = LinearOperations{writer, gate_and_up}.sources();
  const spw_operand output = unit_output(writer, down);
  if (down.projections[0].accumulate &&
      (output.data != inputs[0].data || output.columns != inputs[0].columns)) {
    inputs.push_back(output);
  }
  return inputs;
}

}  // namespace

spw_copy copy_matrix(int32_t direction, const spw_operand& to, const spw_operand& from) {
  return make_copy(direction, to.data, from.data, from.columns * sizeof(float), from.rows,
                   to.stride, from.stride);
}

SecondaryOperands::SecondaryOperands(const OperationWriter& main, ModelMemory& memory)
    : main_(main), relay_(relay_writer(main, memory)) {
  const Footprint& footprint = main.footprint;
  const Devices devices = memory.store().devices();
  const uint64_t bytes = footprint.workspace_bytes(main.shape);
  for (size_t index = 1; index < devices.size(); ++index) {
    const DeviceBuffers& buffers = memory.buffers(index);
    if (buffers.workspace().empty()) continue;
    const Workspace layout(footprint, devices[index]->kernels, main.shape);
    writers_[index].emplace(SecondaryWriter{
        {footprint, main.shape, layout, buffers.workspace().data(), buffers.vectors()},
        buffers.workspace().first(bytes).subspan(layout.scratch)});
  }
}

void SecondaryOperands::share_tile(SecondaryShares& shares, size_t device, const Linear& linear,
                                   const TileUse& use) const {
  const LinearOperations main{main_, linear};
  const LinearOperations relay{relay_, linear};
  const LinearOperations there{on(device), linear};
  const bool is_first = shares.of.empty();
  SecondaryShare& share = shares.of[device];
  for (size_t i = 0; share.uses.empty() && i < main.sources().size(); ++i) {
    const spw_operand relayed = relay.sources()[i];
    if (is_first) shares.sent.push_back(copy_matrix(SPW_COPY_TO_HOST, relayed, main.sources()[i]));
    share.in.push_back(copy_matrix(SPW_COPY_TO_DEVICE, there.sources()[i], relayed));
  }
  if (use.projection->accumulate) {
    shares.sent.push_back(copy_matrix(SPW_COPY_TO_HOST, relay.target(use), main.target(use)));
    share.in.push_back(copy_matrix(SPW_COPY_TO_DEVICE, there.target(use), relay.target(use)));
  }
  share.uses.push_back(use);
  share.out.push_back(copy_matrix(SPW_COPY_TO_HOST, relay.target(use), there.target(use)));
  share.returned.push_back(copy_matrix(SPW_COPY_TO_DEVICE, main.target(use), relay.target(use)));
}

SecondaryShares SecondaryOperands::share_tokens(const PerDevice<uint64_t>& tokens,
                                                const Linear& gate_and_up,
                                                const Linear& down) const {
  const std::vector<spw_operand> main_inputs = unit_inputs(main_, gate_and_up, down);
  const std::vector<spw_operand> relay_inputs = unit_inputs(relay_, gate_and_up, down);
  SecondaryShares shares;
  uint64_t next = tokens[0];
  for (size_t device = 1; device < most_devices; ++device) {
    const uint64_t count = tokens[device];
    if (count == 0) continue;
    const uint64_t first = std::exchange(next, next + count);
    SecondaryShare& share = shares.of[device];
    const std::vector<spw_operand> inputs = unit_inputs(on(device), gate_and_up, down);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const spw_operand relayed = rows_of(relay_inputs[i], first, count);
      shares.sent.push_back(
          copy_matrix(SPW_COPY_TO_HOST, relayed, rows_of(main_inputs[i], first, count)));
      share.in.push_back(copy_matrix(SPW_COPY_TO_DEVICE, inputs[i], relayed));
    }
    const spw_operand relayed = rows_of(unit_output(relay_, down), first, count);
    share.out = {
        copy_matrix(SPW_COPY_TO_HOST, relayed, rows_of(unit_output(on(device), down), 0, count))};
    share.returned = {
        copy_matrix(SPW_COPY_TO_DEVICE, rows_of(unit_output(main_, down), first, count), relayed)};
  }
  return shares;
}

}  // namespace spillway
