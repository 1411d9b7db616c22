// The option `products`: the fixed hand-overs, a forced path, or the fastest by measured times.
// Plain C++.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "device/hand_over.hpp"

namespace spw::cuda {

inline constexpr std::array<std::string_view, 4> path_names{"matvec", "bf16", "int8", "cublas"};

// BF16, or F16 where the GPU lacks that. Compute capabilities are those of the code, as in 86.
int32_t sixteen_bit_type(int capability);

// For any value of the option but `timed`, for which there is none. Throws for one that is unknown
// or that the GPU lacks.
std::optional<HandOver> named_hand_over(std::string_view option, int capability);
HandOver fixed_hand_over(int capability);
// Weights that `path` does not take keep their fixed paths.
HandOver forced_hand_over(Path path, int capability);

// Whether timing tries the path for that range of tokens.
bool is_candidate(Path path, Family family, size_t range, int capability);

// The seconds that a family's sample takes on a path, with so many tokens.
using Stopwatch = std::function<double(Path, Family, uint64_t tokens)>;
// Each range gets the path that is fastest at its end. So as long as each path is slower with more
// tokens, the whole is too.
HandOver fastest_hand_over(const Stopwatch& seconds, int capability);

}  // namespace spw::cuda
