#include "pass/pass_inputs.hpp"

#include <bit>
#include <cstring>
#include <unordered_map>

#include "base/units.hpp"
#include "pass/ngram_rows.hpp"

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
    for (Device* each : secondary_) pages_->pin(each->kernels);
  }
  return pages_->data();
}

std::byte* PinnedBuffer::download(const void* source, uint64_t bytes, Event& arrived) {
  std::byte* const place = reserve(bytes);
  device_.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_HOST, place, source, bytes));
  arrived.record(SPW_QUEUE_COMPUTE);
  return place;
}

PassTables PassInputs::upload(const Pass& pass, const OperationWriter& device) {
  const Workspace& layout = device.layout;
  const PassShape& shape = device.shape;
  const uint64_t input_bytes = layout.inputs_end - layout.positions;
  uint64_t bytes = input_bytes + pass.received.size_bytes();
  for (const auto& lookup : layout.lookups) bytes += lookup.count * lookup.stride;
  std::byte* const inputs = staging_.reserve(bytes);
  const auto at = [&](uint64_t offset) { return inputs + (offset - layout.positions); };
  tokens_ = table_at<Token>(at(layout.tokens), shape.tokens);
  const PassTables tables{tokens_,
                          table_at<int32_t>(at(layout.positions), shape.tokens),
                          table_at<int32_t>(at(layout.outputs), shape.outputs),
                          table_at<spw_segment>(at(layout.segments), shape.segments),
                          table_at<int32_t>(at(layout.words), shape.table_words),
                          table_at<int32_t>(at(layout.window_words), shape.table_words),
                          table_at<spw_delta_segment>(at(layout.recurrences), shape.segments)};
  fill_tables(pass, device.footprint.kv(), tables);

  const auto send = [&](uint64_t offset, const std::byte* source, uint64_t count) {
    store_.device().kernels.copy(
        SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, device.workspace + offset, source, count));
  };
  std::byte* rows = inputs + input_bytes;
  if (!pass.received.empty()) {
    std::memcpy(rows, pass.received.data(), pass.received.size_bytes());
    send(layout.activations[Activation::received], rows, pass.received.size_bytes());
    rows += pass.received.size_bytes();
  }
  for (const auto& lookup : layout.lookups) {
    const std::optional<NgramHash>& hash = lookup.step->hash;
    const uint64_t count =
        locate_rows(device, lookup, hash ? ngram_rows(*hash, pass) : token_rows(device.model),
                    table_at<const std::byte*>(at(lookup.addresses), lookup.count), rows);
    if (count > 0) send(lookup.rows, rows, count * lookup.stride);
    rows += count * lookup.stride;
  }
  send(layout.positions, inputs, input_bytes);
  return tables;
}

std::vector<uint64_t> PassInputs::token_rows(const Model& model) const {
  for (const Token token : tokens_) {
    if (static_cast<uint64_t>(token) < model.vocabulary()) continue;
    refuse("the model has no token {}: it has {}.", token, model.vocabulary());
  }
  return {tokens_.begin(), tokens_.end()};
}

uint64_t PassInputs::locate_rows(const OperationWriter& device, const Workspace::Lookup& lookup,
                                 std::span<const uint64_t> wanted,
                                 std::span<const std::byte*> addresses, std::byte* rows) {
  const Tensor& table = device.model.tensors[lookup.step->table];
  const Tiling::Cut& cut = device.footprint.tiling().cuts[lookup.step->table];
  std::vector<ReadJob::Read> reads;
  const auto find = [&](uint64_t row, Tier tier) -> const std::byte* {
    const std::byte* tile =
        cut.count > 0 ? store_.at_home(cut.first + row / cut.rows, tier) : nullptr;
    return tile != nullptr ? tile + row % cut.rows * table.row_bytes : nullptr;
  };
  std::unordered_map<uint64_t, uint64_t> staged_at;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const uint64_t row = wanted[i];
    addresses[i] = find(row, Tier::device);
    if (addresses[i] != nullptr) continue;
    const auto [entry, is_new] = staged_at.try_emplace(row, staged_at.size() * lookup.stride);
    const uint64_t staged = entry->second;
    addresses[i] = device.workspace + lookup.rows + staged;
    if (!is_new) continue;
    if (const std::byte* in_ram = find(row, Tier::ram)) {
      std::memcpy(rows + staged, in_ram, table.row_bytes);
    } else {
      reads.push_back(
          {{table.shard, table.offset + row * table.row_bytes, table.row_bytes}, rows + staged});
    }
  }
  if (!reads.empty()) store_.drive().gather(reads);
  return staged_at.size();
}

}  // namespace spillway
