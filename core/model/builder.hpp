// What an architecture is written with. Every tensor that it names is checked for its shape, and
// one that it never names is refused, since leaving it out would change the answer.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "model/gguf.hpp"
#include "model/hyperparameters.hpp"

namespace spillway {

class ModelBuilder {
 public:
  explicit ModelBuilder(const ModelFiles& files);

  const ModelFiles& files() const { return files_; }
  const Hyperparameters& sizes() const { return sizes_; }

  VectorId vector(const std::string& name, uint64_t length);
  // Grouped-query attention with rotary positions, as the hyperparameters give it.
  Attention attention(bool rotary_halves) const;

  // residual += output(attention(query, key and value of norm(residual)))
  void add_attention_block(uint32_t layer, const Attention& attention);
  // residual += down(silu(gate) * up), with gate and up of norm(residual)
  void add_feed_forward_block(uint32_t layer);

  // Comes after every block.
  void add_output();

  // Reads the vectors.
  Model finish(ByteSource& source) &&;

 private:
  const Tensor& claim(const std::string& name, uint64_t rows, uint64_t columns);
  const Tensor& lookup(const std::string& name) const;
  TensorId matrix(const std::string& name, uint64_t rows, uint64_t columns);
  // `<stem>.weight`, with `<stem>.bias` where the file has one.
  Projection project(const std::string& stem, uint64_t columns, uint64_t rows, Activation out);
  RmsNorm norm(const std::string& stem);
  void read_vectors(ByteSource& source);
  void settle_frequencies();

  const ModelFiles& files_;
  Hyperparameters sizes_;
  Model model_;
  VectorId frequencies_ = 0;  // holds their divisors until the end
  std::map<std::string, const Tensor*> unclaimed_;
  std::vector<std::pair<const Tensor*, VectorId>> unread_;
};

// "blk.3.attn_q"
std::string in_layer(uint32_t layer, std::string_view name);

}  // namespace spillway
