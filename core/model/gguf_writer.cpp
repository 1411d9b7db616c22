#include "model/gguf_format.hpp"
#include "spillway/plugin.hpp"

namespace spillway {

namespace {

struct HeaderWriter {
  std::string bytes;
  std::string_view key;  // of the value that comes next

  template <class... Items>
  void put(const Items&... items) {
    (put_one(items), ...);
  }
  void put_one(const std::string& text) {
    put(uint64_t{text.size()});
    bytes += text;
  }
  template <class Number>
  void put_one(const Number& number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  }
  template <class Stored, class Item>
  void put_list(GgufType type, const std::vector<Item>& items) {
    put(GgufType::list, type, uint64_t{items.size()});
    for (const Item& item : items) put(static_cast<Stored>(item));
  }

  void operator()(bool flag) { put(GgufType::flag, flag); }
  void operator()(int64_t integer) { put(GgufType::u32, static_cast<uint32_t>(integer)); }
  void operator()(double real) { put(GgufType::f32, static_cast<float>(real)); }
  void operator()(const std::string& text) { put(GgufType::text, text); }
  void operator()(const Metadata::Integers& items) {
    // Other readers insist on the types that these have in published files.
    if (key.ends_with(".recurrent_layers") || key.ends_with(".indexer.types")) {
      put_list<bool>(GgufType::flag, items);
    } else if (key.find(".ple.head_") != std::string::npos || key.ends_with(".layer_multipliers")) {
      put_list<uint64_t>(GgufType::u64, items);
    } else {
      put_list<int32_t>(GgufType::i32, items);
    }
  }
  void operator()(const Metadata::Reals& items) { put_list<float>(GgufType::f32, items); }
  void operator()(const Metadata::Texts& items) { put_list<std::string>(GgufType::text, items); }
};

// The innermost first. A stack of experts or of heads has three, as have KDA's convolutions.
std::vector<uint64_t> dimensions_of(const Tensor& tensor, const Metadata& metadata) {
  if (tensor.rows == 1) return {tensor.columns};
  const auto stacked = [&](const char* key) -> std::vector<uint64_t> {
    const auto count = static_cast<uint64_t>(
        metadata.get<int64_t>(metadata.get<std::string>("general.architecture") + key));
    return {tensor.columns, tensor.rows / count, count};
  };
  const std::string& name = tensor.name;
  if (name.ends_with("_exps.weight")) return stacked(".expert_count");
  if (name.ends_with("attn_k_b.weight") || name.ends_with("attn_v_b.weight")) {
    return stacked(".attention.head_count");
  }
  if (name.find("ssm_conv1d_") != std::string::npos) return {tensor.columns, 1, tensor.rows};
  return {tensor.columns, tensor.rows};
}

}  // namespace

std::string write_gguf_header(const Metadata& metadata, std::vector<Tensor>& tensors) {
  constexpr uint32_t version = 3;
  HeaderWriter writer{std::string(gguf_magic)};
  writer.put(version, uint64_t{tensors.size()}, uint64_t{metadata.entries().size()});
  for (const auto& [key, value] : metadata.entries()) {
    writer.put(key);
    writer.key = key;
    std::visit(writer, value);
  }
  uint64_t offset = 0;
  for (Tensor& tensor : tensors) {
    const std::vector<uint64_t> dimensions = dimensions_of(tensor, metadata);
    writer.put(tensor.name, static_cast<uint32_t>(dimensions.size()));
    for (const uint64_t dimension : dimensions) writer.put(dimension);
    writer.put(tensor.type, offset);
    tensor.offset = offset;
    offset += spw::round_up(tensor.bytes(), gguf_default_alignment);
  }
  writer.bytes.resize(spw::round_up(writer.bytes.size(), gguf_default_alignment));
  for (Tensor& tensor : tensors) tensor.offset += writer.bytes.size();
  return std::move(writer.bytes);
}

}  // namespace spillway
