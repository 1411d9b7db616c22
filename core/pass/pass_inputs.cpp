#include "pass/pass_inputs.hpp"

#include <bit>
#include <cstring>

#include "base/units.hpp"

namespace spillway {

namespace {

template <class Element>
std::span<Element> table_at(std::byte* place, uint64_t count) {
  return {reinterpret_cast<Element*>(place), count};
}

}  // namespace

std::byte* PinnedBuffer::reserve(uint64_t bytes) {
  if (!pages_ || pages_->size() < bytes) {
    pages_.emplace(std::bit_ceil(std::max(bytes, 256 * KiB)));
    pages_->pin(device_);
  }
  return pages_->data();
}

std::byte* PinnedBuffer::download(const void* source, uint64_t bytes, Event& arrived) {
  std::byte* const place = reserve(bytes);
  device_.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_HOST, place, source, bytes));
  arrived.record(SPW_QUEUE_COMPUTE);
  return place;
}

void PassInputs::upload(const Pass& pass, const OperationWriter& device) {
  const Workspace& layout = device.layout;
  const PassShape& shape = device.shape;
  const uint64_t input_bytes = layout.inputs_end - layout.positions;
  uint64_t bytes = input_bytes;
  for (const auto& lookup : layout.lookups) bytes += shape.tokens * lookup.stride;
  std::byte* const inputs = staging_.reserve(bytes);
  const auto at = [&](uint64_t offset) { return inputs + (offset - layout.positions); };
  tokens_.resize(shape.tokens);
  fill_tables(pass, device.footprint.kv(),
              {tokens_, table_at<int32_t>(at(layout.positions), shape.tokens),
               table_at<int32_t>(at(layout.outputs), shape.outputs),
               table_at<spw_segment>(at(layout.segments), shape.segments),
               table_at<int32_t>(at(layout.words), shape.table_words),
               table_at<int32_t>(at(layout.window_words), shape.table_words),
               table_at<spw_delta_segment>(at(layout.recurrences), shape.segments)});

  const auto send = [&](uint64_t offset, const std::byte* source, uint64_t count) {
    store_.device().kernels.copy(
        SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, device.workspace + offset, source, count));
  };
  std::byte* rows = inputs + input_bytes;
  for (const auto& lookup : layout.lookups) {
    const uint64_t count = locate_rows(
        device, lookup, table_at<const std::byte*>(at(lookup.addresses), shape.tokens), rows);
    if (count > 0) send(lookup.rows, rows, count * lookup.stride);
    rows += count * lookup.stride;
  }
  send(layout.positions, inputs, input_bytes);
}

uint64_t PassInputs::locate_rows(const OperationWriter& device, const Workspace::Lookup& lookup,
                                 std::span<const std::byte*> addresses, std::byte* rows) {
  const Tensor& table = device.model.tensors[lookup.table];
  const Tiling::Cut& cut = device.footprint.tiling().cuts[lookup.table];
  std::vector<ReadJob::Read> reads;
  uint64_t count = 0;
  for (size_t i = 0; i < tokens_.size(); ++i) {
    const auto row = static_cast<uint64_t>(tokens_[i]);
    if (row >= table.rows) refuse("the model has no token {}: it has {}.", tokens_[i], table.rows);
    const TileId tile = cut.first + row / cut.rows;
    const uint64_t within = row % cut.rows * table.row_bytes;
    if (const std::byte* resident = store_.at_home(tile, Tier::device)) {
      addresses[i] = resident + within;
      continue;
    }
    const uint64_t staged = count++ * lookup.stride;
    addresses[i] = device.workspace + lookup.rows + staged;
    if (const std::byte* in_ram = store_.at_home(tile, Tier::ram)) {
      std::memcpy(rows + staged, in_ram + within, table.row_bytes);
    } else {
      reads.push_back(
          {{table.shard, table.offset + row * table.row_bytes, table.row_bytes}, rows + staged});
    }
  }
  if (!reads.empty()) store_.drive().gather(reads);
  return count;
}

}  // namespace spillway
