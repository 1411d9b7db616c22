#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "harness.hpp"
#include "model/describe.hpp"

namespace spillway::fuzz {

// Files in memory. Filler stands in for weights, so that inputs need only hold headers.
class MemoryFiles final : public ByteSource {
 public:
  static constexpr uint64_t weight_bytes = 1 << 18;

  // Of two files with one path, the first counts.
  void add(std::string path, std::string_view start, uint64_t filler_bytes = 0) {
    files_.push_back({std::move(path), start, start.size() + filler_bytes});
  }

  File open(const std::string& path) override {
    for (uint32_t i = 0; i < files_.size(); ++i) {
      if (files_[i].path == path) return {i, files_[i].bytes};
    }
    refuse("cannot open {}.", path);
  }

  void read(uint32_t shard, uint64_t offset, std::span<std::byte> out) override {
    const Entry& file = files_.at(shard);
    require(offset <= file.bytes && out.size() <= file.bytes - offset);
    if (out.empty()) return;
    std::memset(out.data(), 0x3C, out.size());  // a small positive number in every type
    if (offset < file.start.size()) {
      file.start.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
    }
  }

  // Any input is either refused, or gives a model whose tensors lie inside their files.
  void load(const std::string& path) {
    allow_refusal([&] {
      for (const Tensor& tensor : describe_model(read_model_files(*this, path), *this).tensors) {
        require(tensor.offset + tensor.bytes() <= files_.at(tensor.shard).bytes);
      }
    });
  }

 private:
  struct Entry {
    std::string path;
    std::string_view start;
    uint64_t bytes;
  };
  std::vector<Entry> files_;
};

}  // namespace spillway::fuzz
