#pragma once

#include "pass/operation_writer.hpp"
#include "pass/pass.hpp"
#include "weights/weight_store.hpp"

namespace spillway {

// Pinned RAM that grows on demand. Growing forgets its contents.
class PinnedBuffer {
 public:
  // The secondary devices may copy from it too.
  explicit PinnedBuffer(KernelSet& device, Devices secondary = {})
      : device_(device), secondary_(secondary) {}
  std::byte* reserve(uint64_t bytes);
  // Queues a copy from the device. The bytes are there once `arrived` is reached.
  std::byte* download(const void* source, uint64_t bytes, Event& arrived);

 private:
  KernelSet& device_;
  Devices secondary_;
  std::optional<Pages> pages_;
};

// Sends a pass's tables to the device, with the embedding rows that are not there already.
class PassInputs {
 public:
  explicit PassInputs(const WeightStore& store) : store_(store), staging_(store.device().kernels) {}

  // After the feeds are appended. The previous pass must have finished. What it has sent is valid
  // until the next call.
  PassTables upload(const Pass& pass, const OperationWriter& device);

 private:
  std::vector<uint64_t> token_rows(const Model& model) const;
  // Returns how many rows it put in `rows`.
  uint64_t locate_rows(const OperationWriter& device, const Workspace::Lookup& lookup,
                       std::span<const uint64_t> wanted, std::span<const std::byte*> addresses,
                       std::byte* rows);

  const WeightStore& store_;
  PinnedBuffer staging_;
  std::span<Token> tokens_;  // in `staging_`
};

}  // namespace spillway
