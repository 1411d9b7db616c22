#pragma once

#include "engine/operation_writer.hpp"
#include "tiers/tile_store.hpp"

namespace spillway {

// Pinned host memory that grows on demand. Growing forgets its contents.
class PinnedBuffer {
 public:
  explicit PinnedBuffer(KernelSet& device) : device_(device) {}
  std::byte* reserve(uint64_t bytes);
  // Queues a copy from the device. The bytes are there once `arrived` is reached.
  std::byte* download(const void* source, uint64_t bytes, Event& arrived);

 private:
  KernelSet& device_;
  std::optional<Pages> pages_;
};

// Sends a pass's tables to the device, with the embedding rows that are not there already.
class PassInputs {
 public:
  PassInputs(const Tiling& tiling, const TileStore& store)
      : tiling_(tiling), store_(store), staging_(store.device()) {}

  // After the feeds are appended. The previous pass must have finished.
  void upload(const Pass& pass, const KvShape& kv, const OperationWriter& device);

 private:
  // Returns how many rows it put in `rows`.
  uint64_t locate_rows(const OperationWriter& device, const Workspace::Lookup& lookup,
                       std::span<const std::byte*> addresses, std::byte* rows);

  const Tiling& tiling_;
  const TileStore& store_;
  PinnedBuffer staging_;
  std::vector<Token> tokens_;
  std::vector<Extent> stored_rows_;
  std::vector<std::byte*> stored_row_places_;
};

}  // namespace spillway
