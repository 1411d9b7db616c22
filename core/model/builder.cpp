#include "model/builder.hpp"

#include <algorithm>
#include <cmath>

#include "host/error.hpp"
#include "model/file_checks.hpp"
#include "spillway/formats.hpp"

namespace spillway {

std::string in_layer(uint32_t layer, std::string_view name) {
  return fmt::format("blk.{}.{}", layer, name);
}

ModelBuilder::ModelBuilder(const ModelFiles& files)
    : files_(files), sizes_(read_hyperparameters(files.metadata)) {
  for (const Tensor& tensor : files.tensors) unclaimed_[tensor.name] = &tensor;
  model_.architecture = files.metadata.get<std::string>("general.architecture");
  model_.name = files.metadata.find<std::string>("general.name").value_or(model_.architecture);
  model_.layers = sizes_.layers;
  model_.trained_context = sizes_.context;
  model_.embedding = matrix("token_embd.weight", lookup("token_embd.weight").rows, sizes_.hidden);
  model_.prologue.emplace_back(Embed{model_.embedding});

  if (unclaimed_.contains("rope_freqs.weight")) {
    frequencies_ = vector("rope_freqs.weight", sizes_.rotary_pairs);
  } else if (sizes_.llama3_scaling) {
    model_.vectors.push_back(
        sizes_.llama3_scaling->divisors(sizes_.rotary_base, sizes_.rotary_pairs));
  } else {
    model_.vectors.emplace_back(sizes_.rotary_pairs, 1.0F);
  }
}

const Tensor& ModelBuilder::lookup(const std::string& name) const {
  const auto found = unclaimed_.find(name);
  if (found == unclaimed_.end()) {
    refuse("{} lacks the tensor {}, which a {} model of {} layers has. Convert the model again.",
           files_.metadata.origin(), name, model_.architecture, sizes_.layers);
  }
  return *found->second;
}

const Tensor& ModelBuilder::claim(const std::string& name, uint64_t rows, uint64_t columns) {
  const Tensor& tensor = lookup(name);
  if (tensor.rows != rows || tensor.columns != columns) {
    refuse(
        "{}: {} has the shape {} x {}, but the model's sizes call for {} x {}. Convert the "
        "model again.",
        files_.metadata.origin(), name, tensor.rows, tensor.columns, rows, columns);
  }
  unclaimed_.erase(name);
  return tensor;
}

TensorId ModelBuilder::matrix(const std::string& name, uint64_t rows, uint64_t columns) {
  model_.tensors.push_back(claim(name, rows, columns));
  return static_cast<TensorId>(model_.tensors.size() - 1);
}

VectorId ModelBuilder::vector(const std::string& name, uint64_t length) {
  const auto id = static_cast<VectorId>(model_.vectors.size());
  unread_.emplace_back(&claim(name, 1, length), id);
  model_.vectors.emplace_back();
  return id;
}

Projection ModelBuilder::project(const std::string& stem, uint64_t columns, uint64_t rows,
                                 Activation out) {
  Projection projection{matrix(stem + ".weight", rows, columns), out};
  if (unclaimed_.contains(stem + ".bias")) projection.bias = vector(stem + ".bias", rows);
  projection.accumulate = out == Activation::residual;
  return projection;
}

RmsNorm ModelBuilder::norm(const std::string& stem) {
  return {Activation::residual, vector(stem + ".weight", sizes_.hidden), sizes_.epsilon};
}

Attention ModelBuilder::attention(bool rotary_halves) const {
  return {.heads = sizes_.heads,
          .kv_heads = sizes_.kv_heads,
          .head_size = sizes_.head_size,
          .scale = sizes_.attention_scale,
          .frequencies = frequencies_,
          .rotary_halves = rotary_halves,
          .epsilon = sizes_.epsilon};
}

void ModelBuilder::add_attention_block(uint32_t layer, const Attention& attention) {
  using enum Activation;
  const uint64_t hidden = sizes_.hidden;
  const uint64_t queries = uint64_t{attention.heads} * attention.head_size;
  const uint64_t keys = uint64_t{attention.kv_heads} * attention.head_size;
  const Linear in{norm(in_layer(layer, "attn_norm")),
                  {project(in_layer(layer, "attn_q"), hidden, queries, query),
                   project(in_layer(layer, "attn_k"), hidden, keys, key),
                   project(in_layer(layer, "attn_v"), hidden, keys, value)}};
  const Linear out{Plain{attended},
                   {project(in_layer(layer, "attn_output"), queries, hidden, residual)}};
  model_.blocks.push_back({Block::Kind::attention, layer, {in, attention, out}});
}

void ModelBuilder::add_feed_forward_block(uint32_t layer) {
  using enum Activation;
  const uint64_t hidden = sizes_.hidden;
  const uint64_t inner = sizes_.feed_forward;
  const Linear in{norm(in_layer(layer, "ffn_norm")),
                  {project(in_layer(layer, "ffn_gate"), hidden, inner, gate),
                   project(in_layer(layer, "ffn_up"), hidden, inner, up)}};
  const Linear out{Glu{gate, up},
                   {project(in_layer(layer, "ffn_down"), inner, hidden, residual)}};
  model_.blocks.push_back({Block::Kind::feed_forward, layer, {in, out}});
}

void ModelBuilder::add_output() {
  const bool tied = !unclaimed_.contains("output.weight");
  model_.output = {
      norm("output_norm"),
      {tied ? Projection{model_.embedding, Activation::logits}
            : project("output", sizes_.hidden, model_.vocabulary(), Activation::logits)}};
  if (!unclaimed_.empty()) {
    refuse(
        "{} has the tensor {}, which is no part of a {} model of {} layers. Ignoring it would "
        "change the answer; use another model.",
        files_.metadata.origin(), printable(unclaimed_.begin()->first), model_.architecture,
        sizes_.layers);
  }
}

Model ModelBuilder::finish(ByteSource& source) && {
  read_vectors(source);
  settle_frequencies();
  return std::move(model_);
}

void ModelBuilder::read_vectors(ByteSource& source) {
  std::ranges::sort(unread_);  // into the order of the files, so that a slow drive seeks one way
  std::vector<std::byte> stored;
  for (const auto& [tensor, id] : unread_) {
    stored.resize(tensor->bytes());
    source.read(tensor->shard, tensor->offset, stored);
    std::vector<float>& values = model_.vectors[id];
    values.resize(tensor->columns);
    spw::decode_row(tensor->type, stored.data(), values.size(), values.data());
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      refuse("{} is damaged: {} holds a NaN or an infinity. Download it again.",
             files_.metadata.origin(), tensor->name);
    }
  }
}

void ModelBuilder::settle_frequencies() {
  const std::vector<double> plain = rotary_frequencies(sizes_.rotary_base, sizes_.rotary_pairs);
  std::vector<float>& values = model_.vectors[frequencies_];
  for (size_t i = 0; i < values.size(); ++i) {
    if (!(values[i] > 0)) {
      refuse("{} is damaged: a rotary frequency is divided by {} (rope_freqs). Download it again.",
             files_.metadata.origin(), values[i]);
    }
    values[i] = static_cast<float>(plain[i] / values[i] / sizes_.rotary_stretch);
  }
}

}  // namespace spillway
