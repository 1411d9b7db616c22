#include "model/identity.hpp"

#include <fnmatch.h>
#include <xxhash.h>

#include <algorithm>

#include "base/units.hpp"

namespace spillway {
namespace {

constexpr uint64_t sample_bytes = KiB;
constexpr uint64_t samples_per_tensor = 4;
constexpr size_t samples_per_read = 512;

// Each value is hashed by itself, so that no two lists run together into the same bytes.
class Hasher {
 public:
  template <class Number>
  requires std::is_arithmetic_v<Number>
  void add(Number number) { add(std::as_bytes(std::span(&number, 1))); }
  void add(const std::string& text) { add(std::as_bytes(std::span(text))); }
  void add(std::span<const std::byte> bytes) {
    hash_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash_);
  }
  template <class Item>
  void add(const std::vector<Item>& items) {
    add(items.size());
    for (const Item& item : items) add(item);
  }
  uint64_t hash() const { return hash_; }

 private:
  uint64_t hash_ = 0;
};

bool changes_answers(std::string_view key) {
  return key == "general.architecture" ||
         !(key.starts_with("general.") || key.starts_with("split.") ||
           key.starts_with("quantize."));
}

// A fine-tune may train only some of the experts that share a tensor. It then changes the down
// projection of each of them, so that one gets a sample for every expert.
uint64_t sample_count(const Tensor& tensor, const Metadata& metadata) {
  if (fnmatch("blk.*.ffn_*.[0-9]*.weight", tensor.name.c_str(), 0) == 0) return 1;  // one expert's
  if (!tensor.name.ends_with("ffn_down_exps.weight")) return samples_per_tensor;
  const auto architecture = metadata.get<std::string>("general.architecture");
  const auto experts = metadata.find<int64_t>(architecture + ".expert_count").value_or(0);
  return std::max(std::min<uint64_t>(experts, tensor.rows), samples_per_tensor);
}

void add_tensors(const ModelFiles& files, const ReadRanges& read, Hasher& hasher) {
  std::vector<Tensor> tensors = files.tensors;
  std::ranges::sort(tensors, {}, &Tensor::name);
  for (const Tensor& tensor : tensors) {
    hasher.add(tensor.name);
    hasher.add(std::vector{static_cast<uint64_t>(tensor.type), tensor.rows, tensor.columns});
  }

  std::vector<std::byte> buffer(samples_per_read * sample_bytes);
  std::vector<ByteRange> samples;
  const auto take_samples = [&] {
    read(samples);
    for (const ByteRange& sample : samples) hasher.add(sample.out);
    samples.clear();
  };
  for (const Tensor& tensor : tensors) {
    const uint64_t bytes = std::min(sample_bytes, tensor.bytes());
    const uint64_t count = bytes == tensor.bytes() ? 1 : sample_count(tensor, files.metadata);
    // From the first byte to the last in even steps, which puts one in each of `count` equal parts.
    for (uint64_t i = 0; i < count; ++i) {
      if (samples.size() == samples_per_read) take_samples();
      const uint64_t start = i == 0 ? 0 : i * (tensor.bytes() - bytes) / (count - 1);
      samples.push_back({tensor.shard, tensor.offset + start,
                         std::span(buffer).subspan(samples.size() * sample_bytes, bytes)});
    }
  }
  take_samples();
}

}  // namespace

uint64_t model_identity(const ModelFiles& files, std::span<const Block> blocks,
                        const ReadRanges& read) {
  Hasher hasher;
  for (const auto& [key, value] : files.metadata.entries()) {
    if (!changes_answers(key)) continue;
    hasher.add(key);
    std::visit([&](const auto& held) { hasher.add(held); }, value);
  }
  add_tensors(files, read, hasher);
  for (const Block& block : blocks) {
    hasher.add(block.layer);
    hasher.add(block.kind == Block::Kind::attention);
  }
  return hasher.hash();
}

}  // namespace spillway
