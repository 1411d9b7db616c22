// Which kernel multiplies weights with how many tokens. Plain C++.
#pragma once

#include <array>
#include <cstdint>

#include "spillway/formats.hpp"

namespace spw::cuda {

// `bf16` and `int8` are our own tensor-core kernels, which read the weights as they are stored.
enum class Path : uint8_t { matvec, bf16, int8, cublas };

// Weights that hand over together. The quantised ones other than Q8_0 are told apart by whether a
// scale serves 32 weights or 16.
enum class Family : uint8_t { f32, f16, q8_0, scaled_by_32, scaled_by_16, experts };
inline constexpr size_t family_count = 6;

using ScaledBy32 = FormatList<Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q2_0, IQ4_NL, IQ4_XS, MXFP4,
                              IQ3_XXS, IQ3_S, IQ2_XXS, IQ1_S>;

// Of a projection.
constexpr Family family_of(int32_t type) {
  if (type == SPW_TYPE_F32) return Family::f32;
  if (type == SPW_TYPE_F16 || type == SPW_TYPE_BF16) return Family::f16;
  if (type == SPW_TYPE_Q8_0) return Family::q8_0;
  return ScaledBy32::has(type) ? Family::scaled_by_32 : Family::scaled_by_16;
}

// Each ends a range of tokens that take one path, and the last range goes on without end. For
// experts they count the tokens of an average expert.
inline constexpr std::array<uint64_t, 11> range_ends{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 2048};

struct HandOver {
  using Paths = std::array<Path, range_ends.size()>;

  Paths& operator[](Family family) { return paths[static_cast<size_t>(family)]; }
  const Paths& operator[](Family family) const { return paths[static_cast<size_t>(family)]; }
  Path path(Family family, uint64_t tokens) const {
    size_t range = 0;
    while (range + 1 < range_ends.size() && tokens > range_ends[range]) ++range;
    return (*this)[family][range];
  }
  bool operator==(const HandOver&) const = default;

  std::array<Paths, family_count> paths{};
  int32_t cublas_type = SPW_TYPE_BF16;  // what cuBLAS gets weights other than F32 as
  bool forced = false;                  // the experts of a few tokens follow `paths` too
};

}  // namespace spw::cuda
