#include "instructions.hpp"

#include "spillway/plugin.hpp"

namespace cpu {

const Math& choose_math(const std::string& instructions) {
  const Math* with_avx2 = nullptr;
  const Math* with_avx512 = nullptr;
#ifdef __x86_64__
  // Every processor with these two has F16C as well.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) with_avx2 = &avx2::math;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
    with_avx512 = &avx512::math;
  }
#endif
  const auto required = [&](const Math* math, const std::string& needs) -> const Math& {
    if (math != nullptr) return *math;
    throw spw::Failure(SPW_UNSUPPORTED, "this processor lacks " + needs +
                                            ". Set the option `instructions` to auto.");
  };
  if (instructions == "portable") return portable::math;
  if (instructions == "avx2") return required(with_avx2, "AVX2");
  if (instructions == "avx512") return required(with_avx512, "AVX-512 with VNNI");
  if (instructions != "auto") {
    throw spw::Failure(SPW_BAD_INPUT, "the option `instructions` is \"" + instructions +
                                          "\", but must be auto, portable, avx2 or avx512");
  }
  if (with_avx512 != nullptr) return *with_avx512;
  return with_avx2 != nullptr ? *with_avx2 : portable::math;
}

}  // namespace cpu
