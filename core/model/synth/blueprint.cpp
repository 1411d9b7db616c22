#include "model/synth/blueprint.hpp"

#include <strings.h>

#include "base/error.hpp"
#include "model/builder.hpp"
#include "spillway/formats.hpp"

namespace spillway {

namespace {

constexpr std::string_view medium_mix = "Q4_K_M";
constexpr std::string_view every_type_mix = "EVERY";
constexpr double most_skew = 4;

std::vector<int32_t> weight_types() {
  std::vector<int32_t> types;
  spw::Formats::for_each([&](auto block) { types.push_back(decltype(block)::type); });
  return types;
}

size_t index_of_choice(std::string_view what, const std::string& wanted,
                       const std::vector<std::string>& choices) {
  std::string listed;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (strcasecmp(choices[i].c_str(), wanted.c_str()) == 0) return i;
    listed += (i == 0 ? "" : ", ") + choices[i];
  }
  refuse("there is no {} \"{}\". Choose one of {}.", what, wanted, listed);
}

// Lists the tensors of a shape, each with its spread and the type that the mix gives it.
class TensorList {
 public:
  TensorList(const SynthShape& shape, size_t mix, Blueprint& blueprint)
      : shape_(shape), mix_(mix), blueprint_(blueprint) {}

  void add_all() {
    const uint64_t hidden = shape_.hidden;
    if (shape_.scaling) add_vector("rope_freqs.weight", shape_.head_size / 2);
    add_matrix("token_embd", shape_.vocabulary, hidden, shape_.tied ? finer : usual, false,
               shape_.tied ? finer : SPW_TYPE_IQ4_XS);
    for (layer_ = 0; layer_ < shape_.layers; ++layer_) {
      add_attention();
      add_vector(name(shape_.is_gpt_oss() ? "post_attention_norm.weight" : "ffn_norm.weight"),
                 hidden);
      if (shape_.routing) {
        add_experts(*shape_.routing);
      } else {
        add_feed_forward();
      }
    }
    layer_ = 0;
    add_vector("output_norm.weight", hidden);
    if (!shape_.tied) add_matrix("output", shape_.vocabulary, hidden, finer, false, finer);
  }

 private:
  static constexpr int32_t usual = SPW_TYPE_Q4_K;
  static constexpr int32_t finer = SPW_TYPE_Q6_K;

  std::string name(std::string_view part) const { return in_layer(layer_, part); }
  bool all_biases() const { return shape_.biases == SynthShape::Biases::all; }

  void add_attention() {
    const uint64_t hidden = shape_.hidden;
    const uint64_t queries = uint64_t{shape_.heads} * shape_.head_size;
    const uint64_t keys = uint64_t{shape_.kv_heads} * shape_.head_size;
    const bool biases = shape_.biases != SynthShape::Biases::none;
    const int32_t usual_value = shape_.name == "llama-3.1-70b" ? SPW_TYPE_Q5_K : usual;
    const bool finer_values = is_mix(SPW_TYPE_IQ4_XS) && shape_.heads >= 4 * shape_.kv_heads;
    add_vector(name("attn_norm.weight"), hidden);
    add_matrix(name("attn_q"), queries, hidden, usual, biases);
    add_matrix(name("attn_k"), keys, hidden, usual, biases);
    add_matrix(name("attn_v"), keys, hidden, is_sensitive() ? finer : usual_value, biases,
               finer_values ? SPW_TYPE_Q5_K : SPW_TYPE_IQ4_XS);
    if (shape_.architecture.starts_with("qwen3")) {
      add_vector(name("attn_q_norm.weight"), shape_.head_size);
      add_vector(name("attn_k_norm.weight"), shape_.head_size);
    }
    if (shape_.is_gpt_oss()) add_vector(name("attn_sinks.weight"), shape_.heads);
    add_matrix(name("attn_output"), hidden, queries, usual, all_biases());
  }

  void add_feed_forward() {
    add_matrix(name("ffn_gate"), shape_.feed_forward, shape_.hidden, usual, all_biases());
    add_matrix(name("ffn_up"), shape_.feed_forward, shape_.hidden, usual, all_biases());
    add_matrix(name("ffn_down"), shape_.hidden, shape_.feed_forward, is_sensitive() ? finer : usual,
               all_biases());
  }

  void add_experts(const SynthShape::Routing& routing) {
    add(name("ffn_gate_inp.weight"), SPW_TYPE_F32, routing.experts, shape_.hidden);
    if (all_biases()) add_vector(name("ffn_gate_inp.bias"), routing.experts);
    const auto add_stack = [&](const std::string& stem, uint64_t rows, uint64_t columns,
                               int32_t medium_type) {
      add(stem + ".weight", next_type(columns, medium_type, SPW_TYPE_IQ4_XS),
          routing.experts * rows, columns);
      if (all_biases()) add(stem + ".bias", SPW_TYPE_F32, routing.experts, rows);
    };
    add_stack(name("ffn_gate_exps"), routing.width, shape_.hidden, usual);
    add_stack(name("ffn_up_exps"), routing.width, shape_.hidden, usual);
    add_stack(name("ffn_down_exps"), shape_.hidden, routing.width, is_sensitive() ? finer : usual);
  }

  bool is_mix(int32_t type) const { return mix_ < types_.size() && types_[mix_] == type; }

  // The first and last eighth of the layers, and every third between.
  bool is_sensitive() const {
    const uint32_t eighth = shape_.layers / 8;
    return layer_ < eighth || layer_ >= 7 * shape_.layers / 8 || (layer_ - eighth) % 3 == 2;
  }

  void add(std::string name, int32_t type, uint64_t rows, uint64_t columns) {
    blueprint_.tensors.push_back(
        {std::move(name), type, rows, columns, spw::format_info(type).row_bytes(columns)});
    blueprint_.spreads.push_back(spread_for(shape_, blueprint_.tensors.back(), layer_));
  }

  void add_vector(std::string name, uint64_t length) {
    add(std::move(name), SPW_TYPE_F32, 1, length);
  }

  // As in the published files of those names, a few matrices of Q4_K_M and IQ4_XS are finer.
  int32_t next_type(uint64_t columns, int32_t medium_type, int32_t iq4_type) {
    int32_t type = medium_type;
    if (mix_ < types_.size()) type = types_[mix_];
    if (is_mix(SPW_TYPE_IQ4_XS)) type = iq4_type;
    if (synth_mixes()[mix_] == every_type_mix) type = types_[matrices_++ % types_.size()];
    return columns % spw::format_info(type).block_weights == 0 ? type : SPW_TYPE_Q8_0;
  }

  void add_matrix(const std::string& stem, uint64_t rows, uint64_t columns, int32_t medium_type,
                  bool bias = false, int32_t iq4_type = SPW_TYPE_IQ4_XS) {
    // Published MXFP4 files have that type in their experts alone.
    const bool spared = shape_.routing && is_mix(SPW_TYPE_MXFP4);
    add(stem + ".weight", spared ? SPW_TYPE_Q8_0 : next_type(columns, medium_type, iq4_type), rows,
        columns);
    if (bias) add_vector(stem + ".bias", rows);
  }

  const SynthShape& shape_;
  size_t mix_;  // into synth_mixes(), which starts with the single types
  Blueprint& blueprint_;
  std::vector<int32_t> types_ = weight_types();
  size_t matrices_ = 0;
  uint32_t layer_ = 0;
};

void set_shape_keys(Metadata& metadata, const SynthShape& shape) {
  const auto set = [&](std::string_view key, Metadata::Value value) {
    metadata.set(fmt::format("{}.{}", shape.architecture, key), std::move(value));
  };
  metadata.set("general.architecture", std::string(shape.architecture));
  set("block_count", shape.layers);
  set("context_length", shape.context);
  set("embedding_length", shape.hidden);
  set("feed_forward_length", shape.feed_forward);
  set("attention.head_count", shape.heads);
  set("attention.head_count_kv", shape.kv_heads);
  set("attention.key_length", shape.head_size);
  set("attention.value_length", shape.head_size);
  set("attention.layer_norm_rms_epsilon", shape.is_qwen() ? 1e-6 : 1e-5);
  set("rope.freq_base", shape.rotary_base);
  if (shape.linear_scaling != 0) {
    set("rope.scaling.type", std::string("linear"));
    set("rope.scaling.factor", shape.linear_scaling);
  }
  if (shape.routing) {
    set("expert_count", shape.routing->experts);
    set("expert_used_count", shape.routing->chosen);
    set("expert_feed_forward_length", shape.routing->width);
  } else {
    set("vocab_size", shape.vocabulary);
    set("rope.dimension_count", shape.head_size);
  }
  if (shape.is_gpt_oss()) {
    constexpr uint32_t stretch = 32;
    set("attention.sliding_window", shape.window);
    set("rope.scaling.type", std::string("yarn"));
    set("rope.scaling.factor", double{stretch});
    set("rope.scaling.original_context_length", shape.context / stretch);
  }
}

// SentencePiece with one token for each byte of text. No merge leads to the words that pad it.
void set_vocabulary_keys(Metadata& metadata, uint32_t size) {
  enum : int64_t { normal = 1, unknown = 2, control = 3, byte = 6 };
  Metadata::Texts tokens = {"<unk>", "<s>", "</s>"};
  Metadata::Integers kinds = {unknown, control, control};
  for (int value = 0; value < 256; ++value) tokens.push_back(fmt::format("<0x{:02X}>", value));
  kinds.resize(tokens.size(), byte);
  tokens.emplace_back("▁");
  while (tokens.size() < size) tokens.push_back(fmt::format("▁w{}", tokens.size()));
  kinds.resize(size, normal);

  metadata.set("tokenizer.ggml.model", std::string("llama"));
  metadata.set("tokenizer.ggml.tokens", std::move(tokens));
  metadata.set("tokenizer.ggml.token_type", std::move(kinds));
  metadata.set("tokenizer.ggml.scores", Metadata::Reals(size));
  metadata.set("tokenizer.ggml.unknown_token_id", 0);
  metadata.set("tokenizer.ggml.bos_token_id", 1);
  metadata.set("tokenizer.ggml.eos_token_id", synth_end_token);
  metadata.set("tokenizer.ggml.add_bos_token", true);
  metadata.set("tokenizer.ggml.add_space_prefix", false);
}

}  // namespace

std::vector<std::string> synth_shapes() {
  std::vector<std::string> names;
  names.reserve(shape_table().size());
  for (const SynthShape& shape : shape_table()) names.emplace_back(shape.name);
  return names;
}

std::vector<std::string> synth_mixes() {
  std::vector<std::string> names;
  spw::Formats::for_each([&](auto block) { names.emplace_back(decltype(block)::name); });
  names.emplace_back(medium_mix);
  names.emplace_back(every_type_mix);
  return names;
}

Blueprint draw_blueprint(const SynthRequest& request) {
  SynthShape shape = shape_table()[index_of_choice("shape", request.shape, synth_shapes())];
  const std::string usual_mix(shape.is_gpt_oss() ? "MXFP4" : medium_mix);
  const size_t mix =
      index_of_choice("mix of types", request.mix.empty() ? usual_mix : request.mix, synth_mixes());
  if (request.layers > most_layers) {
    refuse("{} layers were asked for, and the limit is {}.", request.layers, most_layers);
  }
  if (!(request.skew >= 0 && request.skew <= most_skew)) {
    refuse("the skew is {}, but must be from 0 to {}.", request.skew, most_skew);
  }
  if (request.skew != 0 && !shape.routing) {
    refuse("{} has no routed experts, so there is no routing to skew.", shape.name);
  }
  if (request.layers != 0) shape.layers = request.layers;

  Blueprint blueprint;
  blueprint.metadata.set("general.name",
                         fmt::format("{} {} (random)", shape.name, synth_mixes()[mix]));
  blueprint.metadata.set("general.description", std::string(synth_mark));
  blueprint.metadata.set("general.quantization_version", 2);
  set_shape_keys(blueprint.metadata, shape);
  set_vocabulary_keys(blueprint.metadata, shape.vocabulary);
  TensorList(shape, mix, blueprint).add_all();
  blueprint.output_name = shape.tied ? "token_embd.weight" : "output.weight";
  if (shape.scaling) {
    blueprint.rotary_divisors = shape.scaling->divisors(shape.rotary_base, shape.head_size / 2);
  }
  return blueprint;
}

}  // namespace spillway
