// A mask of weight types as an operation's attributes. A double holds 53 bits, so it takes two.
#pragma once

#include "spillway/operations.hpp"

namespace spw {

inline constexpr int low_weight_types = 53;

// `high_weight_types` is left out where it is 0, so kernel sets without such types need not know
// it.
inline Operation with_weight_types(Operation operation, uint64_t mask) {
  const uint64_t high = mask >> low_weight_types;
  const uint64_t low = mask - (high << low_weight_types);
  auto& list = operation.attributes;
  if (high != 0) list.insert(list.begin(), {"high_weight_types", static_cast<double>(high)});
  list.insert(list.begin(), {"weight_types", static_cast<double>(low)});
  return operation;
}

// Of an operation that has been checked.
inline uint64_t weight_types_in(const spw_operation& operation) {
  return static_cast<uint64_t>(attribute(operation, "weight_types")) |
         static_cast<uint64_t>(attribute(operation, "high_weight_types")) << low_weight_types;
}

}  // namespace spw
