// What a file's name says of its weights.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace spillway {

struct Quant {
  std::string name;  // in lower case, such as "q4_k_m"
  double bits = 0;   // a weight, of its main type
  size_t rank = 0;   // among those of as many bits, the lowest is preferred
  bool readable = true;
};

// `stem` is a path without ".gguf". Of several quants the last counts, and any before a float type.
std::optional<Quant> quant_in(std::string_view stem);

}  // namespace spillway
