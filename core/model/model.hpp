// A model as the engine sees it: a table of tensors, and the steps of one pass through them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace spillway {

// A matrix in a file, with dense rows. A vector has one row.
struct Tensor {
  std::string name;
  int32_t type = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t row_bytes = 0;
  uint32_t shard = 0;
  uint64_t offset = 0;  // from the start of the shard

  uint64_t bytes() const { return rows * row_bytes; }
};

using TensorId = uint32_t;  // into Model::tensors
using VectorId = uint32_t;  // into Model::vectors

// The activations of a pass, each F32 [tokens, Model::width(activation)].
enum class Activation { residual, query, key, value, attended, gate, up, logits };
inline constexpr size_t activation_count = 8;

struct Projection {
  TensorId weights = 0;
  Activation out = Activation::residual;
  std::optional<VectorId> bias;
  bool accumulate = false;
};

// How a step makes the input that its projections share.
struct Plain {
  Activation in;
};
struct RmsNorm {
  Activation in;
  VectorId factor;
  float epsilon;
};
struct SwiGlu {
  Activation gate;
  Activation up;
};

struct Linear {
  std::variant<Plain, RmsNorm, SwiGlu> input;
  std::vector<Projection> projections;
};

// From query, key and value to attended. Each one has a KV cache of its own.
struct Attention {
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  float scale = 0;
  VectorId frequencies = 0;    // radians per position, for each rotary pair
  bool rotary_halves = false;  // pairs are (i, i + pairs) rather than neighbours
  std::optional<VectorId> query_norm;
  std::optional<VectorId> key_norm;
  float epsilon = 0;
};

using Step = std::variant<Linear, Attention>;

// Steps that read the residual and end by adding to it. A layer has one of each kind.
struct Block {
  enum class Kind { attention, feed_forward };
  Kind kind = Kind::attention;
  uint32_t layer = 0;
  std::vector<Step> steps;
};

struct Model {
  std::string name;
  std::string architecture;
  uint32_t layers = 0;
  uint32_t trained_context = 0;

  std::vector<Tensor> tensors;
  // Norms, biases and rotary frequencies: small enough to be decoded at once and kept everywhere.
  std::vector<std::vector<float>> vectors;

  TensorId embedding = 0;  // [vocabulary, hidden]
  std::vector<Block> blocks;
  Linear output;  // from the residual to the logits

  uint64_t vocabulary() const { return tensors[embedding].rows; }
  // The widest that any step makes it.
  uint64_t width(Activation activation) const;
};

}  // namespace spillway
