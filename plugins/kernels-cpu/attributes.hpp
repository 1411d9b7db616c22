// An operation's attributes, in the types that the kernels take.
#pragma once

#include "spillway/operations.hpp"

namespace cpu {

inline float real_attribute(const spw_operation& operation, std::string_view name,
                            float if_zero = 0) {
  const auto value = static_cast<float>(spw::attribute(operation, name));
  return value != 0 ? value : if_zero;
}

inline uint64_t whole_attribute(const spw_operation& operation, std::string_view name) {
  return static_cast<uint64_t>(spw::attribute(operation, name));
}

}  // namespace cpu
