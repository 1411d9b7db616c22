#include "model/synth/header_draft.hpp"

#include "base/error.hpp"
#include "model/builder.hpp"
#include "model/file_checks.hpp"
#include "spillway/formats.hpp"

namespace spillway {

void HeaderDraft::set(std::string_view key, Metadata::Value value) {
  blueprint_.metadata.set(fmt::format("{}.{}", shape_.architecture, key), std::move(value));
}

void HeaderDraft::add(std::string_view name, int32_t type, uint64_t rows, uint64_t columns) {
  const spw::FormatInfo format = spw::format_info(type == gguf_i32 ? SPW_TYPE_F32 : type);
  blueprint_.tensors.push_back({layer_ ? in_layer(*layer_, name) : std::string(name), type, rows,
                                columns, format.row_bytes(columns)});
  blueprint_.spreads.push_back(spread_for(shape_, blueprint_.tensors.back(), layer_.value_or(0)));
}

void HeaderDraft::add_matrix(std::string_view stem, uint64_t rows, uint64_t columns, bool bias) {
  add(fmt::format("{}.weight", stem), mix_.next_type(stem, layer_.value_or(0), columns), rows,
      columns);
  if (bias) add_vector(fmt::format("{}.bias", stem), rows);
}

void HeaderDraft::add_exact(std::string_view stem, uint64_t rows, uint64_t columns) {
  if (mix_.is_published()) return add_matrix(stem, rows, columns);
  add(fmt::format("{}.weight", stem), SPW_TYPE_F32, rows, columns);
}

void HeaderDraft::add_gated_unit(std::string_view suffix, uint64_t width) {
  add_matrix(fmt::format("ffn_gate{}", suffix), width, shape_.hidden, shape_.all_biases());
  add_matrix(fmt::format("ffn_up{}", suffix), width, shape_.hidden, shape_.all_biases());
  add_matrix(fmt::format("ffn_down{}", suffix), shape_.hidden, width, shape_.all_biases());
}

void HeaderDraft::add_experts(int32_t router_type) {
  const SynthShape::Routing routing = shape_.routing.value();
  add("ffn_gate_inp.weight", router_type, routing.experts, shape_.hidden);
  if (shape_.all_biases()) add_vector("ffn_gate_inp.bias", routing.experts);
  const auto add_stack = [&](std::string_view stem, uint64_t rows, uint64_t columns) {
    add_matrix(stem, routing.experts * rows, columns);
    if (shape_.all_biases()) add(fmt::format("{}.bias", stem), SPW_TYPE_F32, routing.experts, rows);
  };
  add_stack("ffn_gate_exps", routing.width, shape_.hidden);
  add_stack("ffn_up_exps", routing.width, shape_.hidden);
  add_stack("ffn_down_exps", shape_.hidden, routing.width);
}

void HeaderDraft::add_balanced_feed_forward(bool shared_expert) {
  const SynthShape::Routing routing = shape_.routing.value();
  add_vector("ffn_norm.weight", shape_.hidden);
  if (shape_.is_dense(layer_.value())) return add_gated_unit("", shape_.feed_forward);
  add_vector("exp_probs_b.bias", routing.experts);
  add_experts();
  if (shared_expert) add_gated_unit("_shexp", routing.width);
}

void HeaderDraft::set_stream_keys() {
  set("hyper_connection.count", SynthShape::streams);
  set("hyper_connection.sinkhorn_iterations", 20);
  set("hyper_connection.epsilon", 1e-6);
  for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) {
    set(key, Metadata::Reals(shape_.blocks(), 10));
  }
}

void HeaderDraft::add_stream_mixers() {
  constexpr uint64_t streams = SynthShape::streams;
  for (const std::string stem : {"hc_attn", "hc_ffn"}) {
    add_exact(stem + "_fn", (2 + streams) * streams, streams * shape_.hidden);
    add_vector(stem + "_base.weight", (2 + streams) * streams);
    add_vector(stem + "_scale.weight", 3);
  }
}

void HeaderDraft::add_head_input() {
  add_matrix("nextn.eh_proj", shape_.hidden, uint64_t{2} * shape_.hidden);
  add_vector("nextn.enorm.weight", shape_.hidden);
  add_vector("nextn.hnorm.weight", shape_.hidden);
}

}  // namespace spillway
