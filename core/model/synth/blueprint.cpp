#include "model/synth/blueprint.hpp"

#include <strings.h>

#include <array>

#include "host/error.hpp"
#include "model/builder.hpp"
#include "spillway/formats.hpp"

namespace spillway {

namespace {

enum class Biases { none, query_key_value, all };

struct Shape {
  std::string_view name;
  std::string_view architecture;
  uint32_t layers, hidden, feed_forward, heads, kv_heads, head_size, vocabulary, context;
  double rotary_base;
  bool tied = false;
  std::optional<Llama3Scaling> scaling;
  Biases biases = Biases::none;
  double linear_scaling = 0;
};

// clang-format off
constexpr std::array<Shape, 8> shapes = {{
  // name               architecture  layers  hidden  ff  heads  kv  size  vocabulary  context  base
  {"llama-3.1-70b",     "llama", 80, 8192, 28672, 64, 8, 128, 128256, 131072, 5e5, false, {{8}}},
  {"llama-3.1-8b",      "llama", 32, 4096, 14336, 32, 8, 128, 128256, 131072, 5e5, false, {{8}}},
  {"llama-3.2-1b",      "llama", 16, 2048,  8192, 32, 8,  64, 128256, 131072, 5e5, true, {{32}}},
  {"smollm2-135m",      "llama", 30,  576,  1536,  9, 3,  64,  49152,   8192, 1e5, true},
  {"tiny-llama",        "llama",  4,  256,   512,  4, 2,  64,    512,   4096, 5e5, true, {{8, 64}}},
  {"tiny-llama-biased", "llama",  4,  256,   512,  8, 8,  32,    512,   4096, 1e4, false, {},
                        Biases::all, 4},
  {"tiny-qwen2",        "qwen2",  4,  256,   768,  4, 1,  64,    512,   4096, 1e6, false, {},
                        Biases::query_key_value},
  {"tiny-qwen3",        "qwen3",  4,  256,   512,  4, 2, 128,    512,   4096, 1e6},
}};
// clang-format on

constexpr std::string_view medium_mix = "Q4_K_M";
constexpr std::string_view every_type_mix = "EVERY";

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

// Lists the tensors of a shape, each with the type that the mix gives it.
class TensorList {
 public:
  TensorList(const Shape& shape, size_t mix) : shape_(shape), mix_(mix) {}

  std::vector<Tensor> make() && {
    const uint64_t hidden = shape_.hidden;
    const uint64_t queries = uint64_t{shape_.heads} * shape_.head_size;
    const uint64_t keys = uint64_t{shape_.kv_heads} * shape_.head_size;
    const bool some_biases = shape_.biases != Biases::none;
    const bool all_biases = shape_.biases == Biases::all;
    constexpr int32_t usual = SPW_TYPE_Q4_K;
    constexpr int32_t finer = SPW_TYPE_Q6_K;

    if (shape_.scaling) add_vector("rope_freqs.weight", shape_.head_size / 2);
    add_matrix("token_embd", shape_.vocabulary, hidden, shape_.tied ? finer : usual, false,
               shape_.tied ? finer : SPW_TYPE_IQ4_XS);
    for (uint32_t layer = 0; layer < shape_.layers; ++layer) {
      const auto name = [layer](std::string_view part) { return in_layer(layer, part); };
      const bool fine = is_sensitive(layer);
      // With eight query heads to a value head, as in the 70B, finer values cost little.
      const int32_t usual_value = shape_.heads >= 8 * shape_.kv_heads ? SPW_TYPE_Q5_K : usual;
      const bool finer_values = is_iq4_mix() && shape_.heads >= 4 * shape_.kv_heads;
      add_vector(name("attn_norm.weight"), hidden);
      add_matrix(name("attn_q"), queries, hidden, usual, some_biases);
      add_matrix(name("attn_k"), keys, hidden, usual, some_biases);
      add_matrix(name("attn_v"), keys, hidden, fine ? finer : usual_value, some_biases,
                 finer_values ? SPW_TYPE_Q5_K : SPW_TYPE_IQ4_XS);
      if (shape_.architecture == "qwen3") {
        add_vector(name("attn_q_norm.weight"), shape_.head_size);
        add_vector(name("attn_k_norm.weight"), shape_.head_size);
      }
      add_matrix(name("attn_output"), hidden, queries, usual, all_biases);
      add_vector(name("ffn_norm.weight"), hidden);
      add_matrix(name("ffn_gate"), shape_.feed_forward, hidden, usual, all_biases);
      add_matrix(name("ffn_up"), shape_.feed_forward, hidden, usual, all_biases);
      add_matrix(name("ffn_down"), hidden, shape_.feed_forward, fine ? finer : usual, all_biases);
    }
    add_vector("output_norm.weight", hidden);
    if (!shape_.tied) add_matrix("output", shape_.vocabulary, hidden, finer, false, finer);
    return std::move(tensors_);
  }

 private:
  // As in the published files of that name, a few of its matrices are finer.
  bool is_iq4_mix() const { return mix_ < types_.size() && types_[mix_] == SPW_TYPE_IQ4_XS; }

  // The first and last eighth of the layers, and every third between.
  bool is_sensitive(uint32_t layer) const {
    const uint32_t eighth = shape_.layers / 8;
    return layer < eighth || layer >= 7 * shape_.layers / 8 || (layer - eighth) % 3 == 2;
  }

  void add(std::string name, int32_t type, uint64_t rows, uint64_t columns) {
    tensors_.push_back(
        {std::move(name), type, rows, columns, spw::format_info(type).row_bytes(columns)});
  }

  void add_vector(std::string name, uint64_t length) {
    add(std::move(name), SPW_TYPE_F32, 1, length);
  }

  void add_matrix(const std::string& stem, uint64_t rows, uint64_t columns, int32_t medium_type,
                  bool bias = false, int32_t iq4_type = SPW_TYPE_IQ4_XS) {
    int32_t type = medium_type;
    if (mix_ < types_.size()) type = types_[mix_];
    if (is_iq4_mix()) type = iq4_type;
    if (synth_mixes()[mix_] == every_type_mix) type = types_[matrices_++ % types_.size()];
    if (columns % spw::format_info(type).block_weights != 0) type = SPW_TYPE_Q8_0;
    add(stem + ".weight", type, rows, columns);
    if (bias) add_vector(stem + ".bias", rows);
  }

  const Shape& shape_;
  size_t mix_;  // into synth_mixes(), which starts with the single types
  std::vector<int32_t> types_ = weight_types();
  size_t matrices_ = 0;
  std::vector<Tensor> tensors_;
};

void set_shape_keys(Metadata& metadata, const Shape& shape) {
  const auto set = [&](std::string_view key, Metadata::Value value) {
    metadata.set(fmt::format("{}.{}", shape.architecture, key), std::move(value));
  };
  metadata.set("general.architecture", std::string(shape.architecture));
  set("block_count", shape.layers);
  set("context_length", shape.context);
  set("embedding_length", shape.hidden);
  set("feed_forward_length", shape.feed_forward);
  set("vocab_size", shape.vocabulary);
  set("attention.head_count", shape.heads);
  set("attention.head_count_kv", shape.kv_heads);
  set("attention.key_length", shape.head_size);
  set("attention.value_length", shape.head_size);
  set("attention.layer_norm_rms_epsilon", shape.architecture == "llama" ? 1e-5 : 1e-6);
  set("rope.dimension_count", shape.head_size);
  set("rope.freq_base", shape.rotary_base);
  if (shape.linear_scaling != 0) {
    set("rope.scaling.type", std::string("linear"));
    set("rope.scaling.factor", shape.linear_scaling);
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
  names.reserve(shapes.size());
  for (const Shape& shape : shapes) names.emplace_back(shape.name);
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
  Shape shape = shapes[index_of_choice("shape", request.shape, synth_shapes())];
  const size_t mix = index_of_choice("mix of types", request.mix, synth_mixes());
  if (request.layers > most_layers) {
    refuse("{} layers were asked for, and the limit is {}.", request.layers, most_layers);
  }
  if (request.layers != 0) shape.layers = request.layers;

  Blueprint blueprint;
  blueprint.metadata.set("general.name",
                         fmt::format("{} {} (random)", shape.name, synth_mixes()[mix]));
  blueprint.metadata.set("general.description", std::string(synth_mark));
  blueprint.metadata.set("general.quantization_version", 2);
  set_shape_keys(blueprint.metadata, shape);
  set_vocabulary_keys(blueprint.metadata, shape.vocabulary);
  blueprint.tensors = TensorList(shape, mix).make();
  blueprint.output_name = shape.tied ? "token_embd.weight" : "output.weight";
  if (shape.scaling) {
    blueprint.rotary_divisors = shape.scaling->divisors(shape.rotary_base, shape.head_size / 2);
  }
  return blueprint;
}

}  // namespace spillway
