#include "checks.hpp"

#include <algorithm>
#include <cmath>

#include "spillway/formats.hpp"
#include "spillway/operations.hpp"
#include "spillway/plugin.hpp"

namespace cpu {
namespace {

class Checker {
 public:
  explicit Checker(const spw_operation& operation) : operation_(operation) {}

  const spw_operand& operator[](size_t index) const { return spw::operand(operation_, index); }

  [[noreturn]] void refuse(const std::string& reason) const {
    throw spw::Failure(SPW_UNSUPPORTED,
                       "kernels-cpu cannot run " + std::string(operation_.name) + ": " + reason);
  }

  void require(bool condition, const char* reason) const {
    if (!condition) refuse(reason);
  }

  void knows(size_t operands, std::initializer_list<std::string_view> attributes) const {
    for (size_t index = operands; index < operation_.operand_count; ++index) {
      if (has(index)) refuse("operand " + std::to_string(index) + " is unknown");
    }
    for (const spw_attribute& entry :
         std::span(operation_.attributes, operation_.attribute_count)) {
      if (std::ranges::find(attributes, entry.name) == attributes.end()) {
        refuse("the attribute " + std::string(entry.name) + " is unknown");
      }
    }
  }

  bool has(size_t index) const { return (*this)[index].type != SPW_TYPE_ABSENT; }
  double real(std::string_view name) const { return spw::attribute(operation_, name); }

  uint64_t whole(std::string_view name) const {
    const double value = real(name);
    if (value >= 0 && value <= 0x1p53 && value == std::floor(value)) {
      return static_cast<uint64_t>(value);
    }
    refuse(std::string(name) + " is " + std::to_string(value) + ", not a whole number");
  }

  void expect(size_t index, int32_t type, uint64_t rows, uint64_t columns) const {
    const spw_operand& got = (*this)[index];
    if (got.type == type && got.rows == rows && got.columns == columns) return;
    const auto text = [](int32_t of, uint64_t height, uint64_t width) {
      return "type " + std::to_string(of) + " [" + std::to_string(height) + ", " +
             std::to_string(width) + "]";
    };
    refuse("operand " + std::to_string(index) + " has " + text(got.type, got.rows, got.columns) +
           ", not " + text(type, rows, columns));
  }

  void expect_format(uint64_t type, uint64_t columns) const {
    const spw::FormatInfo format = spw::format_info(type < 64 ? static_cast<int32_t>(type) : -1);
    if (format.block_weights == 0) refuse("weight type " + std::to_string(type) + " is unknown");
    if (columns == 0 || columns % format.block_weights != 0) {
      refuse(std::to_string(columns) + " columns are not whole blocks of " +
             std::string(format.name));
    }
  }

 private:
  const spw_operation& operation_;
};

void check_embed(const Checker& is) {
  is.knows(2, {"type"});
  const spw_operand& out = is[SPW_EMBED_OUT];
  is.expect(SPW_EMBED_OUT, SPW_TYPE_F32, out.rows, out.columns);
  is.expect(SPW_EMBED_ROWS, SPW_TYPE_ADDRESS, out.rows, 1);
  is.expect_format(is.whole("type"), out.columns);
}

void check_select(const Checker& is) {
  is.knows(3, {});
  const spw_operand& out = is[SPW_SELECT_OUT];
  is.expect(SPW_SELECT_OUT, SPW_TYPE_F32, out.rows, out.columns);
  is.expect(SPW_SELECT_IN, SPW_TYPE_F32, is[SPW_SELECT_IN].rows, out.columns);
  is.expect(SPW_SELECT_INDICES, SPW_TYPE_I32, out.rows, 1);
}

void check_top_k(const Checker& is) {
  is.knows(3, {"scale"});
  const spw_operand& in = is[SPW_TOP_K_IN];
  const uint64_t k = is[SPW_TOP_K_VALUES].columns;
  is.expect(SPW_TOP_K_IN, SPW_TYPE_F32, in.rows, in.columns);
  is.expect(SPW_TOP_K_VALUES, SPW_TYPE_F32, in.rows, k);
  is.expect(SPW_TOP_K_INDICES, SPW_TYPE_I32, in.rows, k);
  is.require(k > 0 && k <= std::min<uint64_t>(in.columns, SPW_MOST_TOP_K), "k is out of range");
  is.require(is.real("scale") > 0, "the scale is not positive");
}

void check_packing(const Checker& is, std::string_view name) {
  const spw_operand& in = is[SPW_PACK_IN];
  if (name == SPW_RMS_NORM) {
    is.knows(3, {"weight_types", "epsilon"});
  } else {
    is.knows(name == SPW_PACK ? 2 : 3, {"weight_types"});
  }
  is.expect(SPW_PACK_IN, SPW_TYPE_F32, in.rows, in.columns);
  is.expect(SPW_PACK_OUT, SPW_TYPE_PACKED, in.rows, in.columns);
  if (name != SPW_PACK) {
    is.expect(SPW_PACK_FACTOR, SPW_TYPE_F32, name == SPW_SWIGLU ? in.rows : 1, in.columns);
  }
  is.whole("weight_types");
}

void check_project(const Checker& is) {
  is.knows(4, {"weight_types", "accumulate"});
  const spw_operand& weights = is[SPW_PROJECT_WEIGHTS];
  const uint64_t tokens = is[SPW_PROJECT_IN].rows;
  is.expect_format(weights.type, weights.columns);
  is.expect(SPW_PROJECT_IN, SPW_TYPE_PACKED, tokens, weights.columns);
  is.expect(SPW_PROJECT_OUT, SPW_TYPE_F32, tokens, weights.rows);
  if (is.has(SPW_PROJECT_BIAS)) is.expect(SPW_PROJECT_BIAS, SPW_TYPE_F32, 1, weights.rows);
  is.require((is.whole("weight_types") >> weights.type & 1) != 0,
             "the input was not packed for the type of the weights");
}

void check_attention(const Checker& is) {
  is.knows(SPW_ATTENTION_KEY_NORM + 1,
           {"head_size", "scale", "epsilon", "rotary_halves", "slot_bound"});
  const uint64_t size = is.whole("head_size");
  const uint64_t tokens = is[SPW_ATTENTION_QUERY].rows;
  const uint64_t width = is[SPW_ATTENTION_QUERY].columns;
  const uint64_t kv_width = is[SPW_ATTENTION_KEY].columns;
  is.require(size > 0 && size % 2 == 0, "the head size is not even and positive");
  is.require(kv_width > 0 && kv_width % size == 0 && width > 0 && width % kv_width == 0,
             "the queries are not whole groups of heads for whole KV heads");
  is.expect(SPW_ATTENTION_OUT, SPW_TYPE_F32, tokens, width);
  is.expect(SPW_ATTENTION_QUERY, SPW_TYPE_F32, tokens, width);
  is.expect(SPW_ATTENTION_KEY, SPW_TYPE_F32, tokens, kv_width);
  is.expect(SPW_ATTENTION_VALUE, SPW_TYPE_F32, tokens, kv_width);
  const spw_operand& cache = is[SPW_ATTENTION_CACHE];
  is.expect(SPW_ATTENTION_CACHE, cache.type == SPW_TYPE_KV_Q8 ? SPW_TYPE_KV_Q8 : SPW_TYPE_KV_F16,
            cache.rows, SPW_PAGE_SLOTS);
  is.expect(SPW_ATTENTION_POSITIONS, SPW_TYPE_I32, tokens, 1);
  is.expect(SPW_ATTENTION_SEGMENTS, SPW_TYPE_I32, is[SPW_ATTENTION_SEGMENTS].rows, 8);
  is.expect(SPW_ATTENTION_TABLES, SPW_TYPE_I32, is[SPW_ATTENTION_TABLES].rows, 1);
  const uint64_t pairs = is[SPW_ATTENTION_FREQUENCIES].columns;
  is.expect(SPW_ATTENTION_FREQUENCIES, SPW_TYPE_F32, 1, pairs);
  is.require(2 * pairs <= size, "there are more rotary pairs than a head has room for");
  for (const size_t norm : {SPW_ATTENTION_QUERY_NORM, SPW_ATTENTION_KEY_NORM}) {
    if (is.has(norm)) is.expect(norm, SPW_TYPE_F32, 1, size);
  }
}

}  // namespace

void check(const spw_operation& operation) {
  const Checker is(operation);
  const std::string_view name = operation.name;
  if (name == SPW_PROJECT) return check_project(is);
  if (name == SPW_PACK || name == SPW_RMS_NORM || name == SPW_SWIGLU)
    return check_packing(is, name);
  if (name == SPW_ATTENTION) return check_attention(is);
  if (name == SPW_EMBED) return check_embed(is);
  if (name == SPW_SELECT) return check_select(is);
  if (name == SPW_TOP_K) return check_top_k(is);
  is.refuse("the operation is unknown");
}

}  // namespace cpu
