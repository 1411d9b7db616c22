#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "model/describe.hpp"
#include "model/synth.hpp"
#include "spillway/formats.hpp"
#include "support/file_source.hpp"
#include "support/files.hpp"
#include "support/refusals.hpp"

namespace spillway::test {

inline Tensor& tensor_named(ModelFiles& files, const std::string& name) {
  const auto found = std::ranges::find(files.tensors, name, &Tensor::name);
  if (found == files.tensors.end()) throw std::runtime_error("no tensor " + name);
  return *found;
}

inline std::vector<float> decode_tensor(ByteSource& source, const Tensor& tensor) {
  std::vector<std::byte> stored(tensor.bytes());
  source.read(tensor.shard, tensor.offset, stored);
  std::vector<float> weights(tensor.rows * tensor.columns);
  spw::decode_row(tensor.type, stored.data(), weights.size(), weights.data());
  return weights;
}

inline std::string refusal_of_file(const std::filesystem::path& path) {
  FileSource source;
  return refusal_of([&] { describe_model(read_model_files(source, path), source); });
}

// A synthetic model on disk, whose tables a test may edit before it is described.
struct SyntheticModel {
  explicit SyntheticModel(const std::string& shape, const std::string& mix = "Q4_K_M") {
    synthesize({.shape = shape, .mix = mix}, path);
    files = read_model_files(source, path);
  }
  Model describe() { return describe_model(files, source); }
  std::string refusal() {
    return refusal_of([&] { describe(); });
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder / "model.gguf";
  FileSource source;
  ModelFiles files;
};

}  // namespace spillway::test
