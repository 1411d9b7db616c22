#include "pass/expert_relay.hpp"

namespace spillway {

namespace {

constexpr size_t most_unpacked_rows = 32;

void* outputs_of(const spw::Operation* operation) {
  return operation->operands[SPW_EXPERTS_OUT].data;
}

// How many, with their indices, fit there.
uint64_t rows_in(std::span<std::byte> memory, const spw_operand& outputs) {
  return memory.size() / (outputs.stride + sizeof(int32_t));
}

// The operation came after the first release. Like `select`, it must take no scratch, for which the
// workspace was not measured.
bool can_scatter(const KernelSet& kernels) {
  const spw_operand rows = spw::floats(nullptr, 1, 1);
  try {
    for (const char* name : {SPW_SCATTER, SPW_SELECT}) {
      const spw::Operation operation{name, {rows, rows, spw::integers(nullptr, 1)}};
      kernels.check(operation.view());
      if (kernels.scratch_bytes(operation.view()) > 0) return false;
    }
  } catch (const Failure&) {
    return false;
  }
  return true;
}

}  // namespace

ExpertRelay::ExpertRelay(Devices devices)
    : devices_(devices), can_scatter_(devices.size() > 1 && can_scatter(devices[0]->kernels)) {
  for (Device* device : devices.subspan(1)) downloaded_.emplace_back(device->kernels);
}

void ExpertRelay::begin_layer(const Program::Routed& stage, const ExpertLayer& layer,
                              std::span<const uint32_t> choices, const std::byte* input) {
  stage_ = &stage;
  layer_ = &layer;
  choices_ = choices;
  input_ = input;
  has_input_ = {};
  relayed_.clear();
  packed_rows_ = 0;
  packs_ = can_scatter_ && choices.size() > most_unpacked_rows;
  for (size_t device = 0; packs_ && device < devices_.size(); ++device) {
    if (device > 0 && stage.secondary[device].operation == nullptr) continue;
    packs_ = rows_in(stage.idle[device], stage.device->operands[SPW_EXPERTS_OUT]) > 0;
  }
}

void ExpertRelay::send_input(size_t device) {
  if (std::exchange(has_input_[device], true)) return;
  const auto& operands = stage_->secondary[device].operation->operands;
  const spw_operand& in = operands[SPW_EXPERTS_IN];
  KernelSet& kernels = devices_[device]->kernels;
  kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, operands[SPW_EXPERTS_CHOICES].data,
                                            choices_.data(), choices_.size_bytes()));
  kernels.copy(SPW_QUEUE_COMPUTE,
               make_copy(SPW_COPY_TO_DEVICE, in.data, input_, in.rows * in.stride));
}

void ExpertRelay::download_results(size_t device, std::span<const ExpertId> group) {
  const auto& [operation, scratch] = stage_->secondary[device];
  list_rows(group);
  if (packs_) {
    std::ranges::copy(rows_, stage_->relayed_rows + packed_rows_);
    move_packed(device, operation->operands[SPW_EXPERTS_OUT], packed_rows_, rows_.size(), scratch);
    packed_rows_ += rows_.size();
  } else {
    copy_rows(device, SPW_COPY_TO_HOST, stage_->relayed_outputs, outputs_of(operation));
    relayed_.insert(relayed_.end(), group.begin(), group.end());
  }
  downloaded_[device - 1].record(SPW_QUEUE_COMPUTE);
}

void ExpertRelay::upload_results(std::span<std::byte> scratch) {
  for (size_t device = 1; device < devices_.size(); ++device) {
    if (has_input_[device]) downloaded_[device - 1].wait();
  }
  move_packed(0, stage_->device->operands[SPW_EXPERTS_OUT], 0, packed_rows_, scratch);
  if (relayed_.empty()) return;
  list_rows(relayed_);
  copy_rows(0, SPW_COPY_TO_DEVICE, outputs_of(stage_->device), stage_->relayed_outputs);
}

void ExpertRelay::upload_cpu_results(std::span<const ExpertId> experts) {
  if (experts.empty()) return;
  list_rows(experts);
  copy_rows(0, SPW_COPY_TO_DEVICE, outputs_of(stage_->device), outputs_of(stage_->cpu));
}

void ExpertRelay::list_rows(std::span<const ExpertId> experts) {
  listed_.assign(layer_->count, false);
  for (const ExpertId id : experts) listed_[id - layer_->first] = true;
  rows_.clear();
  for (size_t row = 0; row < choices_.size(); ++row) {
    if (listed_[choices_[row]]) rows_.push_back(row);
  }
}

// A prompt has tens of thousands of rows in a layer, too many to queue a copy for each.
void ExpertRelay::move_packed(size_t device, const spw_operand& outputs, uint64_t first,
                              uint64_t count, std::span<std::byte> scratch) {
  KernelSet& kernels = devices_[device]->kernels;
  const std::span<std::byte> idle = stage_->idle[device];
  for (const uint64_t end = first + count; first < end; first += count) {
    count = std::min(end - first, rows_in(idle, outputs));
    const uint64_t bytes = count * outputs.stride;
    std::byte* const relayed = stage_->relayed_outputs + first * outputs.stride;
    const spw_operand packed = spw::floats(idle.data(), count, outputs.columns);
    const spw_operand indices = spw::integers(idle.data() + bytes, count);
    kernels.copy(SPW_QUEUE_COMPUTE,
                 make_copy(SPW_COPY_TO_DEVICE, indices.data, stage_->relayed_rows + first,
                           count * sizeof(int32_t)));
    if (device == 0) {
      kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, packed.data, relayed, bytes));
      kernels.run(std::array{spw::Operation{SPW_SCATTER, {outputs, packed, indices}}.view()},
                  scratch);
    } else {
      kernels.run(std::array{spw::Operation{SPW_SELECT, {packed, outputs, indices}}.view()},
                  scratch);
      kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_HOST, relayed, packed.data, bytes));
    }
  }
}

// Each copy waits its turn on the busy link, so evenly spaced rows go together.
void ExpertRelay::copy_rows(size_t device, int32_t direction, void* to, const void* from) {
  const uint64_t stride = stage_->device->operands[SPW_EXPERTS_OUT].stride;
  for (size_t first = 0, end = 1; first < rows_.size(); first = end++) {
    const size_t spacing = end < rows_.size() ? rows_[end] - rows_[first] : 1;
    while (end < rows_.size() && rows_[end] - rows_[end - 1] == spacing) ++end;
    const uint64_t offset = rows_[first] * stride;
    devices_[device]->kernels.copy(
        SPW_QUEUE_COMPUTE, make_copy(direction, offset_from(to, offset), offset_from(from, offset),
                                     stride, end - first, spacing * stride, spacing * stride));
  }
}

}  // namespace spillway
