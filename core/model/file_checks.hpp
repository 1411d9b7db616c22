// What the readers of every format hold a file to.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "model/gguf.hpp"

namespace spillway {

inline constexpr int32_t gguf_i32 = 26;  // a tensor type, but not one of weights
// Far above any real model, and low enough that a damaged header is refused in a moment.
inline constexpr uint64_t most_header_bytes = 64 * MiB;
inline constexpr uint64_t most_keys = 1 << 16;
inline constexpr uint64_t most_list_items = 1 << 22;  // in all of a header's lists together
inline constexpr uint64_t most_tensors = 1 << 18;
inline constexpr uint64_t most_tensor_weights = uint64_t{1} << 40;
inline constexpr uint64_t most_shards = 1000;
// Of one JSON file or template. Llama 3's tokenizer.json has 17 MB and a million values.
inline constexpr uint64_t most_document_bytes = 32 * MiB;
inline constexpr uint64_t most_document_values = 1 << 21;
inline constexpr uint64_t most_document_depth = 64;

// A file's own text as a message may show it: short, and without control characters.
std::string printable(std::string_view text);

// Refuses a file whose first bytes show that a download went wrong, saying how.
void check_not_a_stand_in(const std::string& path, std::string_view start);

void check_document_size(const std::string& path, uint64_t bytes);

// `dimensions` start with the fastest. Refuses an unsupported type and an impossible shape.
Tensor make_tensor(const std::string& path, std::string name, uint32_t type,
                   std::span<const uint64_t> dimensions);

// Adds a file whose tensors' offsets count from `data_start`. Refuses tensors that overlap or that
// pass the file's end.
void add_shard(ModelFiles& files, const std::string& path, const ByteSource::File& file,
               uint64_t data_start, std::vector<Tensor> tensors);

}  // namespace spillway
