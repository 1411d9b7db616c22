#include "model/builder.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "model/file_checks.hpp"
#include "model/head_prologue.hpp"
#include "spillway/formats.hpp"
#include "spillway/stream_operations.h"

namespace spillway {

std::string in_layer(uint32_t layer, std::string_view name) {
  return fmt::format("blk.{}.{}", layer, name);
}

ModelBuilder::ModelBuilder(const ModelFiles& files, bool draft_head)
    : files_(files), keys_(files.metadata), sizes_(read_hyperparameters(keys_)) {
  for (const Tensor& tensor : files.tensors) unclaimed_[tensor.name] = &tensor;
  model_.architecture = files.metadata.get<std::string>("general.architecture");
  model_.name = files.metadata.find<std::string>("general.name").value_or(model_.architecture);
  // Its first files state a head that they lack, and that their count of layers leaves out.
  if (keys_.are_of("deepseek4") && !has(in_head("nextn.eh_proj.weight"))) {
    sizes_.layers += std::exchange(sizes_.unused_layers, 0);
  }
  model_.is_head = draft_head;
  model_.layers = sizes_.layers + (draft_head ? 1 : 0);
  model_.trained_context = sizes_.context;
  model_.logit_cap = sizes_.logit_cap;
  leave_layers_unused(model_.layers, sizes_.layers + sizes_.unused_layers);
  if (draft_head) leave_layers_unused(0, sizes_.layers);
  const std::string table =
      first_present({in_head("nextn.embed_tokens"), "token_embd"}) + ".weight";
  model_.embedding = matrix(table, rows_of(table), sizes_.hidden);
  model_.prologue.emplace_back(Embed{model_.embedding});
  sizes_.rotary.stored_divisors = has("rope_freqs.weight");
}

std::string ModelBuilder::in_head(std::string_view name) const {
  return in_layer(sizes_.layers, name);
}

std::string ModelBuilder::first_present(const std::vector<std::string>& stems) const {
  return *std::find_if(stems.begin(), stems.end() - 1,
                       [&](const std::string& stem) { return has(stem + ".weight"); });
}

void ModelBuilder::leave_layers_unused(uint32_t first, uint32_t end) {
  for (uint32_t layer = first; layer < end; ++layer) {
    const std::string prefix = in_layer(layer, "");
    auto next = unclaimed_.lower_bound(prefix);
    while (next != unclaimed_.end() && next->first.starts_with(prefix)) {
      next = unclaimed_.erase(next);
    }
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

void ModelBuilder::split(const std::string& stem, uint64_t columns,
                         const std::vector<Part>& parts) {
  if (!has(stem + ".weight")) return;
  uint64_t rows = 0;
  for (const Part& part : parts) {
    if (has(part.stem + ".weight")) return;  // one of the two is then left over, and refused
    rows += part.rows;
  }
  Tensor next = claim(stem + ".weight", rows, columns);
  for (const Part& part : parts) {
    next.name = part.stem + ".weight";
    next.rows = part.rows;
    unclaimed_[next.name] = &parts_.emplace_back(next);
    next.offset += next.bytes();
  }
}

TensorId ModelBuilder::matrix(const std::string& name, uint64_t rows, uint64_t columns) {
  model_.tensors.push_back(claim(name, rows, columns));
  return static_cast<TensorId>(model_.tensors.size() - 1);
}

TensorId ModelBuilder::matrices_alike(const std::string& stem, uint32_t count, uint64_t rows,
                                      uint64_t columns) {
  const auto first = static_cast<TensorId>(model_.tensors.size());
  for (uint32_t i = 0; i < count; ++i) {
    const TensorId id = matrix(fmt::format("{}.{}.weight", stem, i), rows, columns);
    if (model_.tensors[id].type == model_.tensors[first].type) continue;
    refuse("{}: {} has another type than {}, which is not supported. Convert the model again.",
           files_.metadata.origin(), model_.tensors[id].name, model_.tensors[first].name);
  }
  return first;
}

VectorId ModelBuilder::small_matrix(const std::string& name, uint64_t rows, uint64_t columns,
                                    float scale) {
  const auto id = static_cast<VectorId>(model_.vectors.size());
  unread_.push_back({&claim(name, rows, columns), id, scale});
  model_.vectors.emplace_back();
  return id;
}

VectorId ModelBuilder::vector(const std::string& name, uint64_t length, float scale) {
  const uint64_t rows = weights_of(name) == length ? rows_of(name) : 1;
  return small_matrix(name, rows, length / rows, scale);
}

VectorId ModelBuilder::choice_table(const std::string& name, uint32_t choices, uint32_t count) {
  const VectorId id = small_matrix(name, vocabulary(), choices);
  unread_.back().choices_among = count;
  return id;
}

VectorId ModelBuilder::stacked(const std::vector<std::string>& names, uint64_t rows,
                               uint64_t columns) {
  const VectorId id = small_matrix(names[0], rows, columns);
  for (size_t i = 1; i < names.size(); ++i) {
    unread_.push_back({&claim(names[i], rows, columns), id, 1, i * rows * columns});
  }
  return id;
}

VectorId ModelBuilder::constant(std::vector<float> values) {
  model_.vectors.push_back(std::move(values));
  return static_cast<VectorId>(model_.vectors.size() - 1);
}

VectorId ModelBuilder::ones(uint64_t length) {
  const auto [entry, is_new] = ones_.try_emplace(length, model_.vectors.size());
  if (is_new) model_.vectors.emplace_back(length, 1.0F);
  return entry->second;
}

uint32_t ModelBuilder::begin_streams() {
  model_.streams = keys_.size("hyper_connection.count", SPW_MOST_STREAMS);
  if (!is_head()) add_to_prologue(WriteStreams{.in = Activation::residual});
  return model_.streams;
}

void ModelBuilder::end_streams(std::vector<Step> steps, bool normalized) {
  model_.epilogue = std::move(steps);
  has_output_norm_ = !normalized;
}

VectorId ModelBuilder::frequencies(const Rotary& rotary) {
  for (const auto& [known, id] : rotaries_) {
    if (known == rotary) return id;
  }
  rotaries_.emplace_back(rotary, model_.vectors.size());
  if (rotary.stored_divisors) return vector("rope_freqs.weight", rotary.pairs);
  model_.vectors.emplace_back(rotary.pairs, 1.0F);
  return rotaries_.back().second;
}

std::optional<VectorId> ModelBuilder::weight_scale(const std::string& stem, uint64_t count) {
  // It only serves to round activations to 4 bits, and cancels out of the product.
  leave_unused(stem + ".input_scale");
  if (!has(stem + ".scale")) return std::nullopt;
  return vector(stem + ".scale", count);
}

Projection ModelBuilder::project(const std::string& stem, uint64_t columns, uint64_t rows,
                                 Activation out) {
  Projection projection{matrix(stem + ".weight", rows, columns), out};
  projection.scale = weight_scale(stem, 1);
  if (has(stem + ".bias")) projection.bias = vector(stem + ".bias", rows);
  projection.accumulate = out == Activation::residual;
  return projection;
}

RmsNorm ModelBuilder::norm(const std::string& stem, float scale) {
  return {Activation::residual, vector(stem + ".weight", sizes_.hidden, scale), sizes_.epsilon};
}

void ModelBuilder::check_borrowed_caches() const {
  std::map<uint32_t, const Attention*> of_layer;
  for (const Block& block : model_.blocks) {
    for (const Step& step : block.steps) {
      const auto* own = std::get_if<Attention>(&step);
      if (own == nullptr) continue;
      of_layer[block.layer] = own;
      const Attention& others = *of_layer.at(own->borrows_from.value_or(block.layer));
      if (own->kv_heads != others.kv_heads || own->head_size != others.head_size) {
        refuse(
            "{}: layer {} has {} key heads of size {}, and the layer whose keys it reads has {} of "
            "size {}. Convert the model again.",
            files_.metadata.origin(), block.layer, own->kv_heads, own->head_size, others.kv_heads,
            others.head_size);
      }
    }
  }
}

void ModelBuilder::add_output() {
  check_borrowed_caches();
  if (is_head()) {
    for (Step& step : join_hidden_state(*this, streams())) add_to_prologue(std::move(step));
  }
  const std::string last_norm = first_present(
      {in_head("nextn.shared_head_norm"), in_head("layer_output_norm"), "output_norm"});
  const std::string output = first_present({in_head("nextn.shared_head_head"), "output"});
  model_.output = {
      has_output_norm_ ? Linear::Input(norm(last_norm, 1 / sizes_.logit_divisor))
                       : Plain{Activation::residual},
      {has(output + ".weight") ? project(output, sizes_.hidden, vocabulary(), Activation::logits)
                               : Projection{model_.embedding, Activation::logits}}};
  if (model_.output.projections[0].bias) unread_.back().scale /= sizes_.logit_divisor;
  if (is_head()) {
    leave_unused(in_head("layer_output_norm.weight"));
    std::erase_if(unclaimed_, [](const auto& entry) { return !entry.first.starts_with("blk."); });
  }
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
  for (const auto& [rotary, id] : rotaries_) settle_frequencies(rotary, model_.vectors[id]);
  return std::move(model_);
}

Model ModelBuilder::outline() && {
  size_vectors();
  return std::move(model_);
}

void ModelBuilder::size_vectors() {
  for (const UnreadVector& vector : unread_) {
    model_.vectors[vector.id].resize(vector.first + vector.tensor->rows * vector.tensor->columns);
  }
}

void ModelBuilder::read_vectors(ByteSource& source) {
  size_vectors();
  // Into the order of the files, so that a slow drive seeks one way.
  std::ranges::sort(unread_, {}, &UnreadVector::tensor);
  std::vector<std::byte> stored;
  for (const UnreadVector& vector : unread_) {
    const auto& [tensor, id, scale, first, choices_among] = vector;
    stored.resize(tensor->bytes());
    source.read(tensor->shard, tensor->offset, stored);
    const auto values =
        std::span(model_.vectors[id]).subspan(first, tensor->rows * tensor->columns);
    if (tensor->type == gguf_i32) {
      const auto* numbers = reinterpret_cast<const int32_t*>(stored.data());
      std::copy_n(numbers, values.size(), values.begin());
    } else {
      spw::decode_row(tensor->type, stored.data(), values.size(), values.data());
    }
    if (choices_among > 0) check_choices(vector, values);
    for (float& value : values) value *= scale;
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      refuse("{} is damaged: {} holds a NaN or an infinity. Download it again.",
             files_.metadata.origin(), tensor->name);
    }
  }
}

void ModelBuilder::check_choices(const UnreadVector& table, std::span<const float> values) const {
  const uint64_t choices = table.tensor->columns;
  for (uint64_t i = 0; i < values.size(); ++i) {
    const float choice = values[i];
    const auto earlier = values.subspan(i - i % choices, i % choices);
    if (choice >= 0 && choice < static_cast<float>(table.choices_among) &&
        choice == std::floor(choice) && std::ranges::count(earlier, choice) == 0) {
      continue;
    }
    refuse("{}: {} gives token {} the expert {}, but each needs {} different ones below {}.",
           files_.metadata.origin(), table.tensor->name, i / choices, choice, choices,
           table.choices_among);
  }
}

void ModelBuilder::settle_frequencies(const Rotary& rotary, std::vector<float>& divisors) const {
  const std::vector<double> undivided = rotary.frequencies();
  for (size_t i = 0; i < divisors.size(); ++i) {
    if (!(divisors[i] > 0)) {
      refuse("{} is damaged: a rotary frequency is divided by {} (rope_freqs). Download it again.",
             files_.metadata.origin(), divisors[i]);
    }
    // Far above any model's, and low enough that no position's angle overflows.
    constexpr double most_frequency = 1e6;
    const double frequency = undivided[i] / divisors[i];
    if (!(frequency <= most_frequency)) {
      refuse("{} is damaged: its rope keys give a rotary frequency of {}. Download it again.",
             files_.metadata.origin(), frequency);
    }
    divisors[i] = static_cast<float>(frequency);
  }
}

}  // namespace spillway
