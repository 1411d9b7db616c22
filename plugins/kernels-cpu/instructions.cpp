#include "instructions.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "spillway/plugin.hpp"

namespace cpu {

#ifdef __x86_64__
namespace avxvnni {
void project(const Projection& job, Range tokens, Range rows);
}
namespace avx512vbmi {
void project(const Projection& job, Range tokens, Range rows);
}

namespace {

// Clang's __builtin_cpu_supports does not know it.
bool has_avx_vnni() {
  unsigned eax = 0;
  unsigned other = 0;
  return __get_cpuid_count(7, 1, &eax, &other, &other, &other) != 0 && (eax >> 4 & 1) != 0;
}

Math with_projection(Math math, const char* name, decltype(Math::project) project) {
  math.name = name;
  math.project = project;
  return math;
}

}  // namespace
#endif

const Math& choose_math(const std::string& instructions) {
  const Math* with_avx2 = nullptr;
  const Math* with_avx_vnni = nullptr;
  const Math* with_avx512 = nullptr;
  const Math* with_vbmi = nullptr;
#ifdef __x86_64__
  static const Math avx_vnni = with_projection(avx2::math, "avxvnni", avxvnni::project);
  static const Math vbmi = with_projection(avx512::math, "avx512vbmi", avx512vbmi::project);
  // Every processor with these two has F16C as well.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) with_avx2 = &avx2::math;
  if (with_avx2 != nullptr && has_avx_vnni()) with_avx_vnni = &avx_vnni;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
    with_avx512 = &avx512::math;
    if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("gfni")) with_vbmi = &vbmi;
  }
#endif
  const auto required = [&](const Math* math, const std::string& needs) -> const Math& {
    if (math != nullptr) return *math;
    throw spw::Failure(SPW_UNSUPPORTED, "this processor lacks " + needs +
                                            ". Set the option `instructions` to auto.");
  };
  if (instructions == "portable") return portable::math;
  if (instructions == "avx2") return required(with_avx2, "AVX2");
  if (instructions == "avxvnni") return required(with_avx_vnni, "AVX-VNNI");
  if (instructions == "avx512") return required(with_avx512, "AVX-512 with VNNI");
  if (instructions == "avx512vbmi") return required(with_vbmi, "AVX-512 with VBMI and GFNI");
  if (instructions != "auto") {
    throw spw::Failure(SPW_BAD_INPUT,
                       "the option `instructions` is \"" + instructions +
                           "\", but must be auto, portable, avx2, avxvnni, avx512 or avx512vbmi");
  }
  for (const Math* math : {with_vbmi, with_avx512, with_avx_vnni, with_avx2}) {
    if (math != nullptr) return *math;
  }
  return portable::math;
}

}  // namespace cpu
