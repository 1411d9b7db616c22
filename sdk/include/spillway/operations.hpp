// Reading and building the operations of operations.h in C++.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "spillway/operations.h"

namespace spw {

inline constexpr spw_operand absent{nullptr, 0, 0, 0, SPW_TYPE_ABSENT};

// An operand beyond the end of the list is absent.
inline const spw_operand& operand(const spw_operation& operation, size_t index) {
  return index < operation.operand_count ? operation.operands[index] : absent;
}

// An attribute that is not given is 0, unless its operation says otherwise.
inline double attribute(const spw_operation& operation, std::string_view name,
                        double otherwise = 0) {
  for (const spw_attribute& entry : std::span(operation.attributes, operation.attribute_count)) {
    if (name == entry.name) return entry.value;
  }
  return otherwise;
}

inline spw_operand floats(void* data, uint64_t rows, uint64_t columns) {
  return {data, rows, columns, columns * sizeof(float), SPW_TYPE_F32};
}

inline spw_operand integers(void* data, uint64_t rows, uint64_t columns = 1) {
  return {data, rows, columns, columns * sizeof(int32_t), SPW_TYPE_I32};
}

// An operation that owns its lists.
struct Operation {
  const char* name = nullptr;
  std::vector<spw_operand> operands;
  std::vector<spw_attribute> attributes;

  spw_operation view() const {
    return {name, operands.data(), operands.size(), attributes.data(), attributes.size()};
  }
};

}  // namespace spw
