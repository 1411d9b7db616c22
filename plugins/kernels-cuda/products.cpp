#include "products.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "spillway/plugin.hpp"

namespace spw::cuda {
namespace {

constexpr int least_bf16_capability = 80;
// Beyond these the paths cannot win, and take long to time.
constexpr uint64_t most_timed_matvec_tokens = 32;
constexpr uint64_t most_timed_bf16_tokens = 256;
// cuBLAS does not start while the kernel before it ends, which a sample does not show.
constexpr uint64_t least_timed_cublas_tokens = 8;
// Experts go in groups of 64 tokens, so more change nothing.
constexpr uint64_t most_timed_expert_tokens = 128;
// A path keeps the next range too unless another takes less than this share of its time, so that
// noise seldom changes the choice.
constexpr double clear_win = 0.97;

constexpr bool is_float(Family family) { return family == Family::f32 || family == Family::f16; }

// Tuned on an H100.
Path fixed_path(Family family, uint64_t tokens, int capability) {
  if (family == Family::experts) return tokens <= 2 ? Path::matvec : Path::bf16;
  if (is_float(family) || capability < least_bf16_capability) {
    return tokens <= 8 ? Path::matvec : Path::cublas;
  }
  return tokens <= 4 ? Path::matvec : tokens <= 128 ? Path::bf16 : Path::cublas;
}

// The experts' BF16 kernel has a form for GPUs without BF16.
bool takes(Path path, Family family, int capability) {
  if (path == Path::matvec) return true;
  if (path == Path::cublas) return family != Family::experts;
  if (family == Family::experts) return true;
  return !is_float(family) && (path == Path::int8 || capability >= least_bf16_capability);
}

template <class PathOf>
HandOver hand_over_with(int32_t cublas_type, PathOf path_of) {
  HandOver hand_over{.cublas_type = cublas_type};
  for (size_t family = 0; family < family_count; ++family) {
    for (size_t range = 0; range < range_ends.size(); ++range) {
      hand_over.paths[family][range] = path_of(static_cast<Family>(family), range);
    }
  }
  return hand_over;
}

}  // namespace

int32_t sixteen_bit_type(int capability) {
  return capability >= least_bf16_capability ? SPW_TYPE_BF16 : SPW_TYPE_F16;
}

HandOver fixed_hand_over(int capability) {
  return hand_over_with(capability >= least_bf16_capability ? SPW_TYPE_BF16 : SPW_TYPE_F32,
                        [&](Family family, size_t range) {
                          return fixed_path(family, range_ends[range], capability);
                        });
}

HandOver forced_hand_over(Path path, int capability) {
  HandOver forced = hand_over_with(sixteen_bit_type(capability), [&](Family family, size_t range) {
    return takes(path, family, capability) ? path
                                           : fixed_path(family, range_ends[range], capability);
  });
  forced.forced = takes(path, Family::experts, capability);
  return forced;
}

std::optional<HandOver> named_hand_over(std::string_view option, int capability) {
  if (option == "timed") return std::nullopt;
  if (option == "fixed") return fixed_hand_over(capability);
  if (option == "cublas-fp16") {
    HandOver forced = forced_hand_over(Path::cublas, capability);
    forced.cublas_type = SPW_TYPE_F16;
    return forced;
  }
  const auto* name = std::ranges::find(path_names, option);
  if (name == path_names.end()) {
    throw Failure(SPW_BAD_INPUT,
                  "the option products is " + std::string(option) +
                      "; choose fixed, timed, matvec, bf16, int8, cublas or cublas-fp16");
  }
  const auto path = static_cast<Path>(name - path_names.begin());
  if (!takes(path, Family::q8_0, capability)) {
    throw Failure(SPW_UNSUPPORTED,
                  "the option products is bf16, which needs a GPU and a build for compute "
                  "capability 8.0 or newer; choose int8 or cublas");
  }
  return forced_hand_over(path, capability);
}

bool is_candidate(Path path, Family family, size_t range, int capability) {
  const uint64_t tokens = range_ends[range];
  if (path == Path::matvec) return tokens <= most_timed_matvec_tokens;
  if (path == Path::cublas && tokens < least_timed_cublas_tokens) return false;
  if (path == Path::bf16 && family != Family::experts && tokens > most_timed_bf16_tokens) {
    return false;
  }
  return takes(path, family, capability);
}

HandOver fastest_hand_over(const Stopwatch& seconds, int capability) {
  Path chosen = Path::matvec;
  return hand_over_with(sixteen_bit_type(capability), [&](Family family, size_t range) {
    const uint64_t tokens = range_ends[range];
    if (family == Family::experts && tokens > most_timed_expert_tokens) return chosen;
    const Path before = range == 0 ? Path::matvec : chosen;
    double least = INFINITY;
    for (const Path path : {Path::matvec, Path::bf16, Path::int8, Path::cublas}) {
      if (!is_candidate(path, family, range, capability)) continue;
      const double taken = seconds(path, family, tokens);
      if (!(taken > 0 && std::isfinite(taken))) {
        throw Failure(SPW_FAILED, "a product was timed at " + std::to_string(taken) + " seconds");
      }
      const double counted = path == before ? clear_win * taken : taken;
      if (counted >= least) continue;
      least = counted;
      chosen = path;
    }
    return chosen;
  });
}

}  // namespace spw::cuda
