// A safetensors file is the length of a JSON header in 64 bits, the header, and the tensors' bytes.
#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "base/error.hpp"
#include "model/file_checks.hpp"
#include "model/safetensors.hpp"
#include "model/safetensors/parts.hpp"
#include "spillway/operations.h"

namespace spillway {

namespace {

constexpr uint64_t length_bytes = sizeof(uint64_t);

uint32_t type_named(const JsonValue& dtype) {
  const auto name = dtype.get<std::string_view>();
  if (name == "F32") return SPW_TYPE_F32;
  if (name == "F16") return SPW_TYPE_F16;
  if (name == "BF16") return SPW_TYPE_BF16;
  dtype.unsupported("Use safetensors of F32, F16 or BF16, or a GGUF file.");
}

Tensor tensor_of_entry(const JsonValue& entry) {
  constexpr uint64_t most_offset = uint64_t{1} << 62;
  std::vector<uint64_t> dimensions;
  for (const JsonValue& item : entry["shape"].items()) {
    dimensions.push_back(item.count(most_tensor_weights));
  }
  std::ranges::reverse(dimensions);
  Tensor tensor =
      make_tensor(entry.origin(), std::string(entry.key()), type_named(entry["dtype"]), dimensions);

  const std::vector<JsonValue> bounds = entry["data_offsets"].items();
  if (bounds.size() != 2) entry["data_offsets"].reject("two offsets");
  tensor.offset = bounds[0].count(most_offset);
  if (const uint64_t end = bounds[1].count(most_offset); end != tensor.offset + tensor.bytes()) {
    refuse("{} is damaged: {} has {} bytes, but lies from {} to {}. Download it again.",
           entry.origin(), printable(tensor.name), tensor.bytes(), tensor.offset, end);
  }
  return tensor;
}

std::string read_header_text(ByteSource& source, const ByteSource::File& file,
                             const std::string& path) {
  const auto read = [&](uint64_t offset, uint64_t bytes) {
    std::string text(bytes, '\0');
    source.read(file.shard, offset, std::as_writable_bytes(std::span(text)));
    return text;
  };
  const std::string start = read(0, std::min<uint64_t>(file.bytes, 256));
  if (start.size() <= length_bytes || start[length_bytes] != '{') {
    check_not_a_stand_in(path, start);
    refuse("{} is not a safetensors file: it starts with \"{}\". Download it again.", path,
           printable(start.substr(0, 40)));
  }
  uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);
  check_document_size(path, length);
  if (length > file.bytes - length_bytes) {
    refuse("{} is cut short: it ends at byte {}, inside its header. Download it again.", path,
           file.bytes);
  }
  return read(length_bytes, length);
}

void add_safetensors_file(ByteSource& source, const ByteSource::File& file, const std::string& path,
                          ModelFiles& files) {
  const std::string text = read_header_text(source, file, path);
  const JsonDocument header(path, text);
  std::vector<Tensor> tensors;
  for (const JsonValue& entry : header.root().members()) {
    if (entry.key() != "__metadata__") tensors.push_back(tensor_of_entry(entry));
  }
  const uint64_t data_start = length_bytes + text.size();
  uint64_t held = 0;
  for (const Tensor& tensor : tensors) held += tensor.bytes();
  add_shard(files, path, file, data_start, std::move(tensors));
  // The format allows no gaps.
  if (const uint64_t spare = files.shards.back().bytes - data_start - held; spare != 0) {
    refuse("{} is damaged: {} bytes among its tensors belong to none. Download it again.", path,
           spare);
  }
}

void add_indexed_files(const ModelFolder& folder, ModelFiles& files) {
  const JsonDocument index = folder.json(
      folder_file::index,
      fmt::format("Nor has it {}: download the weights as safetensors.", folder_file::weights));
  for (const std::string& name : shards_in_index(index.root())) {
    const std::optional<ByteSource::File> file = folder.open(name);
    if (!file) refuse("{} lacks the shard {}. Download it too.", folder.path(), name);
    add_safetensors_file(folder.source(), *file, folder.path_of(name), files);
  }
  std::set<std::string_view> held;
  for (const Tensor& tensor : files.tensors) held.insert(tensor.name);
  for (const JsonValue& entry : index.root()["weight_map"].members()) {
    if (held.contains(entry.key())) continue;
    refuse("{} lacks {}, which the index lists. Download all the shards again, from one source.",
           folder.path_of(entry.text_or()), printable(entry.key()));
  }
}

// Mixtral and Granite have block_sparse_moe where others have mlp. transformers 5 may save a
// layer's experts in two tensors, as Granite's always are.
std::optional<std::string> mixture_name_of(std::string_view name) {
  static const std::map<std::string_view, std::string_view> of_all = {
      {"gate.weight", "ffn_gate_inp"},
      {"router.weight", "ffn_gate_inp"},
      {"router.layer.weight", "ffn_gate_inp"},
      {"experts.gate_up_proj", "ffn_gate_up_exps"},
      {"input_linear.weight", "ffn_gate_up_exps"},
      {"experts.down_proj", "ffn_down_exps"},
      {"output_linear.weight", "ffn_down_exps"}};
  static const std::map<std::string_view, std::string_view> of_one = {
      {".gate_proj.weight", "ffn_gate"}, {".w1.weight", "ffn_gate"},
      {".up_proj.weight", "ffn_up"},     {".w3.weight", "ffn_up"},
      {".down_proj.weight", "ffn_down"}, {".w2.weight", "ffn_down"}};
  if (!name.starts_with("mlp.") && !name.starts_with("block_sparse_moe.")) return std::nullopt;
  name.remove_prefix(name.find('.') + 1);
  if (of_all.contains(name)) return fmt::format("{}.weight", of_all.at(name));
  if (!name.starts_with("experts.")) return std::nullopt;
  name.remove_prefix(name.find('.') + 1);
  const std::string_view number = name.substr(0, name.find('.'));
  name.remove_prefix(number.size());
  if (!of_one.contains(name)) return std::nullopt;
  return fmt::format("{}.{}.weight", of_one.at(name), number);
}

// A name that is not known stays, and the architecture then refuses it.
std::string gguf_name_of(const std::string& name) {
  static const std::map<std::string_view, std::string_view> stems = {
      {"model.embed_tokens", "token_embd"},
      {"model.norm", "output_norm"},
      {"lm_head", "output"},
      {"input_layernorm", "attn_norm"},
      {"self_attn.q_proj", "attn_q"},
      {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"},
      {"self_attn.o_proj", "attn_output"},
      {"self_attn.q_norm", "attn_q_norm"},
      {"self_attn.k_norm", "attn_k_norm"},
      {"post_attention_layernorm", "ffn_norm"},
      {"mlp.gate_proj", "ffn_gate"},
      {"mlp.up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"}};
  constexpr std::string_view layers = "model.layers.";
  std::string_view stem = name;
  std::string block;
  if (stem.starts_with(layers)) {
    stem.remove_prefix(layers.size());
    const std::string_view layer = stem.substr(0, stem.find('.') + 1);
    block = fmt::format("blk.{}", layer);
    stem.remove_prefix(layer.size());
  }
  if (const auto known = mixture_name_of(stem)) return block + *known;
  const size_t dot = stem.rfind('.');
  const auto found = stems.find(stem.substr(0, dot));
  if (dot == std::string_view::npos || found == stems.end()) return name;
  return fmt::format("{}{}{}", block, found->second, stem.substr(dot));
}

void settle_output(const JsonValue& config, ModelFiles& files) {
  const auto named = [&](std::string_view name) {
    return std::ranges::find(files.tensors, name, &Tensor::name);
  };
  const auto output = named("output.weight");
  const auto none = files.tensors.end();
  const bool tied = config["tie_word_embeddings"].get_or(output == none);
  if (!tied && output == none) {
    refuse("{} lacks lm_head.weight, and its tie_word_embeddings is false. Download it again.",
           files.metadata.origin());
  }
  // Of two tied matrices, either may be the one that was saved.
  if (tied && output != none && named("token_embd.weight") == none) {
    output->name = "token_embd.weight";
  }
}

}  // namespace

std::vector<std::string> shards_in_index(const JsonValue& index) {
  std::set<std::string_view> names;
  for (const JsonValue& entry : index["weight_map"].members()) {
    const auto name = entry.get<std::string_view>();
    if (!name.ends_with(".safetensors") || name.find('/') != name.npos || printable(name) != name) {
      entry.reject("the name of a .safetensors file in the same folder");
    }
    names.insert(name);
    if (names.size() > most_shards) {
      refuse("{} names more shards than the limit of {}.", index.origin(), most_shards);
    }
  }
  if (names.empty()) index["weight_map"].reject("a table of tensors and their files");
  return {names.begin(), names.end()};
}

void translate_weights(const ModelFolder& folder, const JsonValue& config, ModelFiles& files) {
  if (const std::optional<ByteSource::File> whole = folder.open(folder_file::weights)) {
    add_safetensors_file(folder.source(), *whole, folder.path_of(folder_file::weights), files);
  } else {
    add_indexed_files(folder, files);
  }
  // Older files keep the rotary frequencies, which transformers computes afresh too.
  std::erase_if(files.tensors,
                [](const Tensor& tensor) { return tensor.name.ends_with("rotary_emb.inv_freq"); });
  for (Tensor& tensor : files.tensors) tensor.name = gguf_name_of(tensor.name);
  settle_output(config, files);
}

}  // namespace spillway
