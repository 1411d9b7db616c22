// What tells one model from another, for anything that is stored and is valid for only one.
#pragma once

#include <functional>
#include <span>

#include "model/gguf.hpp"

namespace spillway {

struct ByteRange {
  uint32_t shard = 0;
  uint64_t offset = 0;
  std::span<std::byte> out;
};

// Fills them all. There are hundreds at a time, so that a drive can keep its queue full.
using ReadRanges = std::function<void(std::span<const ByteRange>)>;

// A hash of 4 KiB of every tensor, 1 KiB of every routed expert, the hyperparameters, the tokenizer
// and the `blocks` that run. The model's name, its sampling defaults and how it is split into files
// play no part. Stored files hold the result, so a model's identity must never change.
uint64_t model_identity(const ModelFiles& files, std::span<const Block> blocks,
                        const ReadRanges& read);

}  // namespace spillway
