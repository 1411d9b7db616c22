// One GGUF file, as the format's specification (ggml, docs/gguf.md) lays it out.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/gguf.hpp"

namespace spillway {

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr uint64_t gguf_default_alignment = 32;

enum class GgufType : uint32_t { u8, i8, u16, i16, u32, i32, f32, flag, text, list, u64, i64, f64 };

struct GgufHeader {
  ByteSource::File file;
  Metadata metadata;
  std::vector<Tensor> tensors;  // with offsets from `data_start`
  uint64_t data_start = 0;
};

GgufHeader read_gguf_header(ByteSource& source, const std::string& path);

// Everything before the first tensor of a file in which the tensors follow each other. Sets their
// offsets, from the file's start. Numbers are as wide as other readers expect them.
std::string write_gguf_header(const Metadata& metadata, std::vector<Tensor>& tensors);

}  // namespace spillway
