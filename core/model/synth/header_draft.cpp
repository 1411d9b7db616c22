#include "model/synth/header_draft.hpp"

#include "base/error.hpp"
#include "model/builder.hpp"
#include "spillway/formats.hpp"

namespace spillway {

void HeaderDraft::set(std::string_view key, Metadata::Value value) {
  blueprint_.metadata.set(fmt::format("{}.{}", shape_.architecture, key), std::move(value));
}

void HeaderDraft::add(std::string_view name, int32_t type, uint64_t rows, uint64_t columns) {
  blueprint_.tensors.push_back({layer_ ? in_layer(*layer_, name) : std::string(name), type, rows,
                                columns, spw::format_info(type).row_bytes(columns)});
  blueprint_.spreads.push_back(spread_for(shape_, blueprint_.tensors.back(), layer_.value_or(0)));
}

void HeaderDraft::add_matrix(std::string_view stem, uint64_t rows, uint64_t columns, bool bias) {
  add(fmt::format("{}.weight", stem), mix_.next_type(stem, layer_.value_or(0), columns), rows,
      columns);
  if (bias) add_vector(fmt::format("{}.bias", stem), rows);
}

void HeaderDraft::add_gated_unit(std::string_view suffix, uint64_t width) {
  add_matrix(fmt::format("ffn_gate{}", suffix), width, shape_.hidden, shape_.all_biases());
  add_matrix(fmt::format("ffn_up{}", suffix), width, shape_.hidden, shape_.all_biases());
  add_matrix(fmt::format("ffn_down{}", suffix), shape_.hidden, width, shape_.all_biases());
}

void HeaderDraft::add_experts() {
  const SynthShape::Routing routing = shape_.routing.value();
  add("ffn_gate_inp.weight", SPW_TYPE_F32, routing.experts, shape_.hidden);
  if (shape_.all_biases()) add_vector("ffn_gate_inp.bias", routing.experts);
  const auto add_stack = [&](std::string_view stem, uint64_t rows, uint64_t columns) {
    add_matrix(stem, routing.experts * rows, columns);
    if (shape_.all_biases()) add(fmt::format("{}.bias", stem), SPW_TYPE_F32, routing.experts, rows);
  };
  add_stack("ffn_gate_exps", routing.width, shape_.hidden);
  add_stack("ffn_up_exps", routing.width, shape_.hidden);
  add_stack("ffn_down_exps", shape_.hidden, routing.width);
}

}  // namespace spillway
