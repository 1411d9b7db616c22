// Collects the keys and tensors of a synthetic model, each tensor with its type and spread.
#pragma once

#include <optional>

#include "model/synth/blueprint.hpp"
#include "model/synth/mixes.hpp"

namespace spillway {

class HeaderDraft {
 public:
  HeaderDraft(const SynthShape& shape, TypeMix& mix, Blueprint& blueprint)
      : shape_(shape), mix_(mix), blueprint_(blueprint) {}

  const SynthShape& shape() const { return shape_; }
  const TypeMix& mix() const { return mix_; }

  // `key` follows the architecture's name.
  void set(std::string_view key, Metadata::Value value);

  // Names are within that layer from now on, or outside the layers.
  void enter(std::optional<uint32_t> layer) { layer_ = layer; }

  void add(std::string_view name, int32_t type, uint64_t rows, uint64_t columns);
  void add_vector(std::string_view name, uint64_t length) { add(name, SPW_TYPE_F32, 1, length); }
  // Of the type that the mix gives it.
  void add_matrix(std::string_view stem, uint64_t rows, uint64_t columns, bool bias = false);

  // `suffix` is "" or "_shexp".
  void add_gated_unit(std::string_view suffix, uint64_t width);
  // With their router.
  void add_experts();

 private:
  const SynthShape& shape_;
  TypeMix& mix_;
  Blueprint& blueprint_;
  std::optional<uint32_t> layer_;
};

// Each sets its architectures' own keys, and adds their tensors between token_embd and output.
void draft_plain(HeaderDraft& draft);
void draft_qwen4exp(HeaderDraft& draft);
void draft_latent(HeaderDraft& draft);

// `value(layer)` for each of the first `count`.
template <class Value>
Metadata::Integers by_layer(uint32_t count, const Value& value) {
  Metadata::Integers values(count);
  for (uint32_t layer = 0; layer < count; ++layer) values[layer] = value(layer);
  return values;
}

}  // namespace spillway
