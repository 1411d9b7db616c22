#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "model/gguf.hpp"

namespace spillway::test {

using TensorEdit = std::function<void(Tensor&, std::string& bytes)>;

// Copies a GGUF file with each tensor's entry and bytes edited, and with `keys` set. Where an entry
// has more bytes than are given, it starts with zeros, which take no disk.
void rewrite_gguf(const std::filesystem::path& from, const std::filesystem::path& to,
                  const TensorEdit& edit, const Metadata::Entries& keys = {});

void decode_to_f32(Tensor& tensor, std::string& bytes);
// Activations meet quantised weights in 8 bits, which would hide small faults of the architecture.
void decode_mxfp4(Tensor& tensor, std::string& bytes);

}  // namespace spillway::test
