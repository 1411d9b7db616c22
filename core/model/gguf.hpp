// The headers of a model's files: GGUF, split or whole, or a folder of safetensors.
#pragma once

#include <string>
#include <vector>

#include "base/byte_source.hpp"
#include "model/metadata.hpp"
#include "model/model.hpp"

namespace spillway {

struct ModelFiles {
  struct Shard {
    std::string path;
    uint32_t id = 0;     // as the ByteSource and Tensor::shard number it
    uint64_t bytes = 0;  // to the end of its last tensor, however large the source says it is
  };

  Metadata metadata;
  // Under GGUF's names, in the order of the files. Each has a supported type and lies inside its
  // shard. Dimensions after the first are folded into the rows. A vocabulary-only file has none.
  std::vector<Tensor> tensors;
  std::vector<Shard> shards;
  // GGUF's converter reorders the query and key rows of some architectures, so that rotary pairs
  // become neighbours. Safetensors keep the order in which they were trained.
  bool rows_as_trained = false;
};

// `path` is a GGUF file, any shard of a split one, or a folder. Where the source has no file
// system, a folder's name ends in a slash. Reads no weights.
ModelFiles read_model_files(ByteSource& source, const std::string& path);

}  // namespace spillway
