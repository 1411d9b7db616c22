// One layer's keys and tensors, and the steps that architectures have in common.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/builder.hpp"

namespace spillway {

class Layer {
 public:
  Layer(ModelBuilder& model, uint32_t index) : model_(model), index_(index) {}

  uint32_t index() const { return index_; }
  uint32_t hidden() const { return model_.sizes().hidden; }
  // 0 for none. Unless the file has a pattern, all but every `period`th layer have the file's.
  uint32_t window(uint32_t period = 0) const;

  // As ModelBuilder's, with names that follow "blk.N.".
  std::string named(std::string_view name) const { return in_layer(index_, name); }
  bool has(std::string_view name) const { return model_.has(named(name)); }
  VectorId vector(std::string_view name, uint64_t length, float scale = 1) const;
  Projection project(std::string_view stem, uint64_t columns, uint64_t rows, Activation out) const;
  RmsNorm norm(std::string_view stem) const { return model_.norm(named(stem)); }
  // out = norm(in) + addend
  Blend post_norm(std::string_view stem, Activation out, Activation in,
                  std::optional<Activation> addend) const;

  // Grouped-query attention, with the file's head size unless one is given.
  Attention attention(const Rotary& rotary, std::optional<uint32_t> head_size = {}) const;
  void normalize_heads(Attention& attention) const;
  Linear query_key_value(const Attention& attention) const {
    return query_key_value(attention, norm("attn_norm"));
  }
  Linear query_key_value(const Attention& attention, const Linear::Input& input) const;
  Linear attention_output(const Attention& attention, Activation out) const;

  // A gated unit's two halves. `suffix` follows its tensors' stems.
  struct GatedUnit {
    uint32_t width;
    std::string_view suffix{};
    int32_t curve = SPW_CURVE_SILU;
    float limit = 0;
  };
  GatedUnit dense_unit(int32_t curve = SPW_CURVE_SILU) const;
  Linear gate_and_up(const GatedUnit& unit, const Linear::Input& input) const;
  Linear down(const GatedUnit& unit, Activation out) const;

  uint32_t expert_width() const;
  // The likeliest few by a softmax, weighted so as to sum to 1, unless the file says otherwise.
  Experts experts(const Linear::Input& input) const;

  void add_attention(std::vector<Step> steps) const;
  void add_feed_forward(std::vector<Step> steps) const;
  // residual += output(attention(query, key and value of norm(residual)))
  void add_plain_attention(const Attention& attention) const;
  // residual += down(silu(gate) * up), with gate and up of `input`
  void add_swiglu(const RmsNorm& input) const;

 private:
  void read_groups(Experts& experts) const;
  ExpertMatrix expert_matrix(std::string_view stem, uint32_t experts, uint64_t rows,
                             uint64_t columns) const;

  ModelBuilder& model_;
  uint32_t index_;
};

std::vector<Layer> layers_of(ModelBuilder& model);
std::vector<Step> joined(std::initializer_list<std::vector<Step>> parts);

}  // namespace spillway
