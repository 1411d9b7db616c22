#include "seeded_model.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>
#include <fstream>
#include <map>
#include <utility>
#include <vector>

#include "support/saved_model.hpp"

namespace spillway::test {

namespace {

struct SeededShape {
  uint64_t rows = 0;  // 0 for a norm's factors
  uint64_t columns = 0;

  uint64_t weights() const { return std::max<uint64_t>(rows, 1) * columns; }
};

constexpr std::string_view default_config = R"({
  "model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536,
  "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152, "rms_norm_eps": 1e-05,
  "max_position_embeddings": 8192, "rope_theta": 100000, "tie_word_embeddings": true})";

std::map<std::string, SeededShape> default_shapes() {
  const std::map<std::string, SeededShape> layer = {
      {"input_layernorm", {0, 576}},    {"post_attention_layernorm", {0, 576}},
      {"self_attn.q_proj", {576, 576}}, {"self_attn.k_proj", {192, 576}},
      {"self_attn.v_proj", {192, 576}}, {"self_attn.o_proj", {576, 576}},
      {"mlp.gate_proj", {1536, 576}},   {"mlp.up_proj", {1536, 576}},
      {"mlp.down_proj", {576, 1536}}};
  std::map<std::string, SeededShape> shapes = {{"model.embed_tokens.weight", {49152, 576}},
                                               {"model.norm.weight", {0, 576}}};
  for (int index = 0; index < 30; ++index) {
    for (const auto& [name, shape] : layer) {
      shapes[fmt::format("model.layers.{}.{}.weight", index, name)] = shape;
    }
  }
  return shapes;
}

// In bfloat16: seeded_values of make_fixtures.py.
std::vector<uint16_t> seeded_values(uint64_t index, const SeededShape& shape) {
  std::vector<uint16_t> levels;
  for (int step = -128; step < 128; ++step) {
    const int shift = 6 + static_cast<int>(std::bit_width(shape.columns)) / 2;
    const double value =
        shape.rows == 0 ? 1 + std::floor(step / 4.0) / 64 : std::ldexp(step, -shift);
    levels.push_back(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16);
  }
  std::vector<uint16_t> values(shape.weights());
  const uint16_t* level = levels.data();
  uint16_t* out = values.data();
  for (uint64_t i = 0, count = values.size(); i < count; ++i) {
    uint64_t state = (i + (index << 32)) * 0x9E3779B97F4A7C15;
    out[i] = level[(state ^ state >> 29) * 0xBF58476D1CE4E5B9 >> 56];
  }
  return values;
}

}  // namespace

void write_seeded_default_shape(const std::filesystem::path& folder) {
  write_file(folder / "config.json", default_config);
  copy(saved_model_path("qwen2") / "tokenizer.json", folder);

  const std::map<std::string, SeededShape> shapes = default_shapes();
  std::string header = R"({"__metadata__":{})";
  uint64_t end = 0;
  for (const auto& [name, shape] : shapes) {
    const uint64_t start = std::exchange(end, end + 2 * shape.weights());
    header += fmt::format(R"(,"{}":{{"dtype":"BF16","shape":[{}{}],"data_offsets":[{},{}]}})", name,
                          shape.rows == 0 ? "" : fmt::format("{},", shape.rows), shape.columns,
                          start, end);
  }
  header += '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');

  std::ofstream file(folder / "model.safetensors", std::ios::binary);
  file.write(std::bit_cast<std::array<char, 8>>(header.size()).data(), 8) << header;
  uint64_t index = 0;
  for (const auto& [name, shape] : shapes) {
    const std::vector<uint16_t> values = seeded_values(index++, shape);
    file.write(reinterpret_cast<const char*>(values.data()), 2 * std::ssize(values));
  }
  if (!file.flush()) throw std::runtime_error("cannot write in " + folder.string());
}

}  // namespace spillway::test
