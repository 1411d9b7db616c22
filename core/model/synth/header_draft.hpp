// Collects the keys and tensors of a synthetic model, each tensor with its type and spread.
#pragma once

#include <optional>

#include "model/synth/blueprint.hpp"
#include "model/synth/mixes.hpp"

namespace spillway {

// Values of expert_gating_func.
inline constexpr int64_t gating_by_sigmoid = 2;
inline constexpr int64_t gating_by_root_softplus = 4;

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
  // One that the converter keeps as floats. The published files are older.
  void add_exact(std::string_view stem, uint64_t rows, uint64_t columns);

  // `suffix` is "" or "_shexp".
  void add_gated_unit(std::string_view suffix, uint64_t width);
  // With their router.
  void add_experts(int32_t router_type = SPW_TYPE_F32);
  // With the bias that balances their loads, or a dense unit in the leading layers.
  void add_balanced_feed_forward(bool shared_expert);

  // Of DeepSeek V4's residual streams and clamped units, which GLM-5.3-Flash has too.
  void set_stream_keys();
  void add_stream_mixers();
  // What joins the next token to the hidden state in a draft head's block.
  void add_head_input();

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
void draft_deepseek4(HeaderDraft& draft);
void draft_minimax(HeaderDraft& draft);
void draft_mimo2(HeaderDraft& draft);

// `value(layer)` for each of the first `count`.
template <class Value>
Metadata::Integers by_layer(uint32_t count, const Value& value) {
  Metadata::Integers values(count);
  for (uint32_t layer = 0; layer < count; ++layer) values[layer] = value(layer);
  return values;
}

}  // namespace spillway
