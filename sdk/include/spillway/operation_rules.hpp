// The operands and attributes that operations.h allows each operation.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "spillway/formats.hpp"
#include "spillway/operations.hpp"
#include "spillway/plugin.hpp"
#include "spillway/weight_types.hpp"

namespace spw {

class OperationRules {
 public:
  OperationRules(const spw_operation& operation, uint64_t weight_types)
      : operation_(operation), weight_types_(weight_types) {}

  void check() const {
    const std::string_view name = operation_.name;
    require(at(0).rows > 0 && at(0).columns > 0, "an empty output");
    if (name == SPW_EMBED) return embed();
    if (name == SPW_SELECT) return select();
    if (name == SPW_TOP_K) return top_k();
    if (name == SPW_PACK || name == SPW_RMS_NORM || name == SPW_GLU) return pack(name);
    if (name == SPW_PROJECT) return project();
    if (name == SPW_BLEND) return blend();
    if (name == SPW_ROUTE) return route();
    if (name == SPW_EXPERTS) return experts();
    if (name == SPW_MIX) return mix();
    if (name == SPW_DELTA_NET) return delta_net();
    require(name == SPW_ATTENTION, "an unknown name");
    attention();
  }

 private:
  const spw_operand& at(size_t index) const { return operand(operation_, index); }

  void require(bool holds, std::string_view otherwise) const {
    if (holds) return;
    throw Failure(SPW_UNSUPPORTED, std::string(operation_.name) + " has " + std::string(otherwise));
  }

  void knows(size_t operands, std::initializer_list<std::string_view> attributes) const {
    for (size_t i = operands; i < operation_.operand_count; ++i) {
      require(at(i).type == SPW_TYPE_ABSENT, "an unknown operand");
    }
    for (const spw_attribute& entry :
         std::span(operation_.attributes, operation_.attribute_count)) {
      require(std::ranges::count(attributes, entry.name) > 0,
              std::string("the unknown attribute ") + entry.name);
    }
  }

  void is(size_t index, int32_t type, uint64_t rows, uint64_t columns) const {
    if (at(index).type == type && at(index).rows == rows && at(index).columns == columns) return;
    require(false, "the wrong type or shape for operand " + std::to_string(index));
  }

  void is_optional(size_t index, uint64_t rows, uint64_t columns) const {
    if (at(index).type != SPW_TYPE_ABSENT) is(index, SPW_TYPE_F32, rows, columns);
  }

  uint64_t count(std::string_view name) const {
    const double value = attribute(operation_, name);
    require(value >= 0 && value <= INT32_MAX, "an attribute out of range");
    return static_cast<uint64_t>(value);
  }

  void has_curve() const { require(count("curve") <= SPW_CURVE_CLAMPED, "an unknown curve"); }

  void has_exact_mask() const {
    const double low = attribute(operation_, "weight_types");
    require(low >= 0 && low < static_cast<double>(uint64_t{1} << low_weight_types) &&
                count("high_weight_types") >> (64 - low_weight_types) == 0,
            "a mask of weight types out of range");
  }

  void is_choice(uint64_t choices, uint64_t experts) const {
    require(choices > 0 && choices <= SPW_MOST_CHOICES && choices <= experts, "too many choices");
    require(experts <= SPW_MOST_EXPERTS, "too many experts");
  }

  void is_format(int32_t type, uint64_t columns) const {
    const uint64_t block = format_info(type).block_weights;
    require(block != 0, "an unknown weight type");
    if ((weight_types_ >> type & 1) == 0) {
      require(false, std::string(format_info(type).name) + " weights, which this kernel set lacks");
    }
    require(columns > 0 && columns % block == 0, "rows that are not whole blocks");
  }

  void embed() const {
    knows(2, {"type"});
    is(SPW_EMBED_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_EMBED_ROWS, SPW_TYPE_ADDRESS, at(0).rows, 1);
    is_format(static_cast<int32_t>(attribute(operation_, "type")), at(0).columns);
  }

  void select() const {
    knows(3, {});
    is(SPW_SELECT_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_SELECT_IN, SPW_TYPE_F32, at(SPW_SELECT_IN).rows, at(0).columns);
    is(SPW_SELECT_INDICES, SPW_TYPE_I32, at(0).rows, 1);
  }

  void top_k() const {
    knows(3, {"scale"});
    const uint64_t columns = at(SPW_TOP_K_IN).columns;
    is(SPW_TOP_K_VALUES, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_TOP_K_INDICES, SPW_TYPE_I32, at(0).rows, at(0).columns);
    is(SPW_TOP_K_IN, SPW_TYPE_F32, at(0).rows, columns);
    require(at(0).columns <= std::min<uint64_t>(columns, SPW_MOST_TOP_K), "too large a k");
    require(attribute(operation_, "scale") > 0, "a scale that is not positive");
  }

  void pack(std::string_view name) const {
    knows(name == SPW_PACK ? 2 : 3, {"weight_types", "high_weight_types", "epsilon", "curve"});
    has_exact_mask();
    has_curve();
    is(SPW_PACK_OUT, SPW_TYPE_PACKED, at(0).rows, at(0).columns);
    is(SPW_PACK_IN, SPW_TYPE_F32, at(0).rows, at(0).columns);
    if (name == SPW_PACK) return;
    is(SPW_PACK_FACTOR, SPW_TYPE_F32, name == SPW_GLU ? at(0).rows : 1, at(0).columns);
  }

  void project() const {
    knows(4, {"weight_types", "high_weight_types", "accumulate"});
    has_exact_mask();
    const spw_operand& weights = at(SPW_PROJECT_WEIGHTS);
    is_format(weights.type, weights.columns);
    require((weight_types_in(operation_) >> weights.type & 1) != 0,
            "weights of a type that its input was not packed for");
    is(SPW_PROJECT_OUT, SPW_TYPE_F32, at(0).rows, weights.rows);
    is(SPW_PROJECT_IN, SPW_TYPE_PACKED, at(0).rows, weights.columns);
    is_optional(SPW_PROJECT_BIAS, 1, weights.rows);
  }

  void blend() const {
    knows(5, {"group", "epsilon", "scale", "cap"});
    const uint64_t group = count("group");
    require(group == 0 || at(0).columns % group == 0, "groups that do not divide a row");
    require(group > 0 || at(SPW_BLEND_FACTOR).type == SPW_TYPE_ABSENT, "a factor but no group");
    is(SPW_BLEND_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_BLEND_IN, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is_optional(SPW_BLEND_FACTOR, 1, group);
    is_optional(SPW_BLEND_GATE, at(0).rows, 1);
    is_optional(SPW_BLEND_ADDEND, at(0).rows, at(0).columns);
  }

  void route() const {
    knows(5, {"sigmoid", "normalize", "scale"});
    const uint64_t experts = at(SPW_ROUTE_SCORES).columns;
    is_choice(at(0).columns, experts);
    is(SPW_ROUTE_WEIGHTS, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_ROUTE_CHOICES, SPW_TYPE_I32, at(0).rows, at(0).columns);
    is(SPW_ROUTE_SCORES, SPW_TYPE_F32, at(0).rows, experts);
    is_optional(SPW_ROUTE_BIAS, 1, experts);
    is_optional(SPW_ROUTE_FACTORS, 1, experts);
  }

  void experts() const {
    knows(11, {"epsilon", "curve"});
    has_curve();
    const uint64_t tokens = at(SPW_EXPERTS_IN).rows;
    const uint64_t choices = at(SPW_EXPERTS_CHOICES).columns;
    const uint64_t experts = at(SPW_EXPERTS_TABLE).rows;
    const uint64_t hidden = at(0).columns;
    const uint64_t inner = at(SPW_EXPERTS_GATE).rows;
    is_choice(choices, experts);
    is(SPW_EXPERTS_OUT, SPW_TYPE_F32, tokens * choices, hidden);
    is(SPW_EXPERTS_IN, SPW_TYPE_F32, tokens, hidden);
    is(SPW_EXPERTS_FACTOR, SPW_TYPE_F32, 1, hidden);
    is(SPW_EXPERTS_CHOICES, SPW_TYPE_I32, tokens, choices);
    is(SPW_EXPERTS_TABLE, SPW_TYPE_ADDRESS, experts, 3);
    for (size_t i = 0; i < 3; ++i) {
      const bool down = SPW_EXPERTS_GATE + i == SPW_EXPERTS_DOWN;
      const spw_operand& weights = at(SPW_EXPERTS_GATE + i);
      is_format(weights.type, weights.columns);
      is(SPW_EXPERTS_GATE + i, weights.type, down ? hidden : inner, down ? inner : hidden);
      is_optional(SPW_EXPERTS_GATE_BIAS + i, experts, weights.rows);
    }
  }

  void mix() const {
    knows(3, {"accumulate"});
    const uint64_t choices = at(SPW_MIX_WEIGHTS).columns;
    is_choice(choices, choices);
    is(SPW_MIX_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_MIX_IN, SPW_TYPE_F32, at(0).rows * choices, at(0).columns);
    is(SPW_MIX_WEIGHTS, SPW_TYPE_F32, at(0).rows, choices);
  }

  void delta_net() const {
    knows(11, {"key_size", "value_size", "epsilon", "tiled_heads"});
    const uint64_t tokens = at(0).rows;
    const uint64_t key_size = count("key_size");
    const uint64_t value_size = count("value_size");
    const uint64_t heads = at(SPW_DELTA_DECAY).columns;
    const uint64_t channels = at(SPW_DELTA_MIXED).columns;
    const uint64_t taps = at(SPW_DELTA_TAPS).columns;
    const uint64_t keys = channels - std::min(channels, heads * value_size);
    require(key_size > 0 && keys > 0 && keys % (2 * key_size) == 0 &&
                heads % (keys / (2 * key_size)) == 0,
            "heads that do not divide");
    require(taps >= 2 && taps <= 8, "fewer than 2 or more than 8 taps");
    is(SPW_DELTA_OUT, SPW_TYPE_F32, tokens, heads * value_size);
    is(SPW_DELTA_MIXED, SPW_TYPE_F32, tokens, channels);
    is(SPW_DELTA_GATE, SPW_TYPE_F32, tokens, heads * value_size);
    is(SPW_DELTA_DECAY, SPW_TYPE_F32, tokens, heads);
    is(SPW_DELTA_STRENGTH, SPW_TYPE_F32, tokens, heads);
    is(SPW_DELTA_STATES, SPW_TYPE_F32, at(SPW_DELTA_STATES).rows,
       spw_delta_state_floats(channels, taps, heads, key_size, value_size));
    is(SPW_DELTA_SEGMENTS, SPW_TYPE_I32, std::max<uint64_t>(at(SPW_DELTA_SEGMENTS).rows, 1), 8);
    is(SPW_DELTA_TAPS, SPW_TYPE_F32, channels, taps);
    is(SPW_DELTA_RATES, SPW_TYPE_F32, 1, heads);
    is(SPW_DELTA_DECAY_BIAS, SPW_TYPE_F32, 1, heads);
    is(SPW_DELTA_NORM, SPW_TYPE_F32, 1, value_size);
  }

  void attention() const {
    knows(12, {"head_size", "kv_heads", "scale", "epsilon", "rotary_halves", "rotary_gain",
               "window", "gated", "slot_bound"});
    const uint64_t size = count("head_size");
    const uint64_t tokens = at(0).rows;
    const uint64_t keys =
        count("kv_heads") > 0 ? count("kv_heads") * size : at(SPW_ATTENTION_KEY).columns;
    require(size > 0 && size % 2 == 0, "a head size that is not even and positive");
    require(keys > 0 && keys % size == 0 && at(0).columns % keys == 0, "heads that do not divide");
    count("window");
    is(SPW_ATTENTION_OUT, SPW_TYPE_F32, tokens, at(0).columns);
    is(SPW_ATTENTION_QUERY, SPW_TYPE_F32, tokens, at(0).columns * (count("gated") > 0 ? 2 : 1));
    is_optional(SPW_ATTENTION_KEY, tokens, keys);
    is_optional(SPW_ATTENTION_VALUE, tokens, keys);
    require(at(SPW_ATTENTION_KEY).type == at(SPW_ATTENTION_VALUE).type, "a key or a value alone");
    is_optional(SPW_ATTENTION_SINKS, 1, at(0).columns / size);
    const spw_operand& cache = at(SPW_ATTENTION_CACHE);
    is(SPW_ATTENTION_CACHE, cache.type == SPW_TYPE_KV_Q8 ? cache.type : SPW_TYPE_KV_F16, cache.rows,
       SPW_PAGE_SLOTS);
    is(SPW_ATTENTION_POSITIONS, SPW_TYPE_I32, tokens, 1);
    is(SPW_ATTENTION_SEGMENTS, SPW_TYPE_I32, std::max<uint64_t>(at(SPW_ATTENTION_SEGMENTS).rows, 1),
       8);
    is(SPW_ATTENTION_TABLES, SPW_TYPE_I32, at(SPW_ATTENTION_TABLES).rows, 1);
    is(SPW_ATTENTION_FREQUENCIES, SPW_TYPE_F32, 1,
       std::min(at(SPW_ATTENTION_FREQUENCIES).columns, size / 2));
    is_optional(SPW_ATTENTION_QUERY_NORM, 1, size);
    is_optional(SPW_ATTENTION_KEY_NORM, 1, size);
  }

  const spw_operation& operation_;
  uint64_t weight_types_;
};

// Throws SPW_UNSUPPORTED. `weight_types` is the mask of the formats that the kernel set has.
inline void check_operation(const spw_operation& operation, uint64_t weight_types) {
  OperationRules(operation, weight_types).check();
}

}  // namespace spw
