#include "engine/pass_inputs.hpp"

#include <bit>
#include <cstring>

#include "host/units.hpp"

namespace spillway {

namespace {

template <class Element>
std::span<Element> table_at(std::byte* base, uint64_t offset, uint64_t count) {
  return {reinterpret_cast<Element*>(base + offset), count};
}

}  // namespace

std::byte* PinnedBuffer::reserve(uint64_t bytes) {
  if (!pages_ || pages_->size() < bytes) {
    pages_.emplace(std::bit_ceil(std::max(bytes, 256 * KiB)));
    pages_->pin(device_);
  }
  return pages_->data();
}

void PassInputs::upload(const Pass& pass, const KvCache& cache, const OperationWriter& device) {
  const Workspace& layout = device.layout;
  const PassShape& shape = device.shape;
  std::byte* const inputs =
      staging_.reserve(layout.input_bytes + shape.tokens * layout.embedding_stride);
  tokens_.resize(shape.tokens);
  fill_tables(pass, cache,
              {tokens_, table_at<int32_t>(inputs, layout.positions, shape.tokens),
               table_at<int32_t>(inputs, layout.outputs, shape.outputs),
               table_at<spw_segment>(inputs, layout.segments, shape.segments),
               table_at<int32_t>(inputs, layout.words, shape.table_words)});
  std::byte* const rows = inputs + layout.input_bytes;
  const uint64_t row_count = locate_rows(
      device, table_at<const std::byte*>(inputs, layout.row_addresses, shape.tokens), rows);

  const auto send = [&](uint64_t offset, const std::byte* source, uint64_t bytes) {
    store_.device().copy(SPW_QUEUE_COMPUTE,
                         make_copy(SPW_COPY_TO_DEVICE, device.workspace + offset, source, bytes));
  };
  send(0, inputs, layout.input_bytes);
  if (row_count > 0) send(layout.embedding_rows, rows, row_count * layout.embedding_stride);
}

uint64_t PassInputs::locate_rows(const OperationWriter& device,
                                 std::span<const std::byte*> addresses, std::byte* rows) {
  const Tensor& table = device.model.tensors[device.model.embedding];
  const Tiling::Cut& cut = tiling_.cuts[device.model.embedding];
  stored_rows_.clear();
  stored_row_places_.clear();
  uint64_t count = 0;
  for (size_t i = 0; i < tokens_.size(); ++i) {
    const auto row = static_cast<uint64_t>(tokens_[i]);
    if (row >= table.rows) refuse("the model has no token {}: it has {}.", tokens_[i], table.rows);
    const TileId tile = cut.first + row / cut.rows;
    const uint64_t within = row % cut.rows * table.row_bytes;
    if (const std::byte* resident = store_.on_device(tile)) {
      addresses[i] = resident + within;
      continue;
    }
    const uint64_t staged = count++ * device.layout.embedding_stride;
    addresses[i] = device.workspace + device.layout.embedding_rows + staged;
    if (const std::byte* in_ram = store_.on_host(tile)) {
      std::memcpy(rows + staged, in_ram + within, table.row_bytes);
    } else {
      stored_rows_.push_back({table.shard, table.offset + row * table.row_bytes, table.row_bytes});
      stored_row_places_.push_back(rows + staged);
    }
  }
  if (!stored_rows_.empty()) store_.storage().gather(stored_rows_, stored_row_places_);
  return count;
}

}  // namespace spillway
