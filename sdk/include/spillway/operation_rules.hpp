// The operands and attributes that operations.h allows each operation.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "spillway/formats.hpp"
#include "spillway/operations.hpp"
#include "spillway/plugin.hpp"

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
    if (name == SPW_PACK || name == SPW_RMS_NORM || name == SPW_SWIGLU) return pack(name);
    if (name == SPW_PROJECT) return project();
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

  void is_optional_vector(size_t index, uint64_t columns) const {
    if (at(index).type != SPW_TYPE_ABSENT) is(index, SPW_TYPE_F32, 1, columns);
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
    knows(name == SPW_PACK ? 2 : 3, {"weight_types", "epsilon"});
    is(SPW_PACK_OUT, SPW_TYPE_PACKED, at(0).rows, at(0).columns);
    is(SPW_PACK_IN, SPW_TYPE_F32, at(0).rows, at(0).columns);
    if (name == SPW_PACK) return;
    is(SPW_PACK_FACTOR, SPW_TYPE_F32, name == SPW_SWIGLU ? at(0).rows : 1, at(0).columns);
  }

  void project() const {
    knows(4, {"weight_types", "accumulate"});
    const spw_operand& weights = at(SPW_PROJECT_WEIGHTS);
    is_format(weights.type, weights.columns);
    const auto types = static_cast<uint64_t>(attribute(operation_, "weight_types"));
    require((types >> weights.type & 1) != 0,
            "weights of a type that its input was not packed for");
    is(SPW_PROJECT_OUT, SPW_TYPE_F32, at(0).rows, weights.rows);
    is(SPW_PROJECT_IN, SPW_TYPE_PACKED, at(0).rows, weights.columns);
    is_optional_vector(SPW_PROJECT_BIAS, weights.rows);
  }

  void attention() const {
    knows(11, {"head_size", "scale", "epsilon", "rotary_halves", "slot_bound"});
    const auto size = static_cast<uint64_t>(attribute(operation_, "head_size"));
    const uint64_t tokens = at(0).rows;
    const uint64_t keys = at(SPW_ATTENTION_KEY).columns;
    require(size > 0 && size % 2 == 0, "a head size that is not even and positive");
    require(keys > 0 && keys % size == 0 && at(0).columns % keys == 0, "heads that do not divide");
    is(SPW_ATTENTION_OUT, SPW_TYPE_F32, tokens, at(0).columns);
    is(SPW_ATTENTION_QUERY, SPW_TYPE_F32, tokens, at(0).columns);
    is(SPW_ATTENTION_KEY, SPW_TYPE_F32, tokens, keys);
    is(SPW_ATTENTION_VALUE, SPW_TYPE_F32, tokens, keys);
    const spw_operand& cache = at(SPW_ATTENTION_CACHE);
    is(SPW_ATTENTION_CACHE, cache.type == SPW_TYPE_KV_Q8 ? cache.type : SPW_TYPE_KV_F16, cache.rows,
       SPW_PAGE_SLOTS);
    is(SPW_ATTENTION_POSITIONS, SPW_TYPE_I32, tokens, 1);
    is(SPW_ATTENTION_SEGMENTS, SPW_TYPE_I32, std::max<uint64_t>(at(SPW_ATTENTION_SEGMENTS).rows, 1),
       8);
    is(SPW_ATTENTION_TABLES, SPW_TYPE_I32, at(SPW_ATTENTION_TABLES).rows, 1);
    is(SPW_ATTENTION_FREQUENCIES, SPW_TYPE_F32, 1,
       std::min(at(SPW_ATTENTION_FREQUENCIES).columns, size / 2));
    is_optional_vector(SPW_ATTENTION_QUERY_NORM, size);
    is_optional_vector(SPW_ATTENTION_KEY_NORM, size);
  }

  const spw_operation& operation_;
  uint64_t weight_types_;
};

// Throws SPW_UNSUPPORTED. `weight_types` is the mask of the formats that the kernel set has.
inline void check_operation(const spw_operation& operation, uint64_t weight_types) {
  OperationRules(operation, weight_types).check();
}

}  // namespace spw
