// The conformance suite, on each kernel set and each of its instruction sets.
#include <gtest/gtest.h>

#include <algorithm>

#include "conformance/kernels.hpp"
#include "subject.hpp"

namespace spillway::test {
namespace {

struct Variant {
  const char* suite;
  std::string plugin;
  std::map<std::string, std::string> options;
};

class Conformance : public testing::Test {
 public:
  Conformance(Variant variant, KernelCase kernel_case)
      : variant_(std::move(variant)), case_(std::move(kernel_case)) {}

  // A suite's cases share one instance, as the passes of a program do.
  static void TearDownTestSuite() { subject_.reset(); }

  void TestBody() override {
    if (!subject_) subject_ = std::make_unique<Subject>(variant_.plugin, variant_.options);
    if (!subject_->kernels) {
      // Only a GPU or wide vectors may be missing.
      ASSERT_STRNE(variant_.suite, "CpuPortable") << subject_->obstacle;
      GTEST_SKIP() << subject_->obstacle;
    }
    try {
      case_.run(*subject_->kernels);
    } catch (const Failure& failure) {
      const bool may_refuse = case_.optional && variant_.plugin != "kernels-cpu";
      if (!may_refuse || failure.status() != SPW_UNSUPPORTED) throw;
      GTEST_SKIP() << failure.what();
    }
  }

 private:
  static inline std::unique_ptr<Subject> subject_;
  Variant variant_;
  KernelCase case_;
};

// Those that a forced path of kernels-cuda changes.
bool has_products(const KernelCase& kernel_case) {
  constexpr std::string_view starts[] = {"Packs",    "Normalises",          "Gates",
                                         "Projects", "GroupingIntoRuns",    "LaterOperations",
                                         "Expert",   "ReplayedProjections", "SizesNever"};
  const auto starts_it = [&](std::string_view start) {
    return kernel_case.name.starts_with(start);
  };
  return std::ranges::any_of(starts, starts_it) &&
         kernel_case.name.find("Heads") == std::string::npos;
}

const bool conformance_registered = [] {
  const Variant variants[] = {{"CpuPortable", "kernels-cpu", {{"instructions", "portable"}}},
                              {"CpuAvx2", "kernels-cpu", {{"instructions", "avx2"}}},
                              {"CpuAvxVnni", "kernels-cpu", {{"instructions", "avxvnni"}}},
                              {"CpuAvx512", "kernels-cpu", {{"instructions", "avx512"}}},
                              {"CpuAvx512Vbmi", "kernels-cpu", {{"instructions", "avx512vbmi"}}},
                              {"Cuda", "kernels-cuda", {}},
                              {"CudaFixed", "kernels-cuda", {{"products", "fixed"}}},
                              {"CudaMatvec", "kernels-cuda", {{"products", "matvec"}}},
                              {"CudaBf16", "kernels-cuda", {{"products", "bf16"}}},
                              {"CudaInt8", "kernels-cuda", {{"products", "int8"}}},
                              {"CudaCublas", "kernels-cuda", {{"products", "cublas"}}},
                              {"CudaCublasFp16", "kernels-cuda", {{"products", "cublas-fp16"}}}};
  for (const Variant& variant : variants) {
    for (const KernelCase& kernel_case : kernel_cases()) {
      if (variant.options.contains("products") && !has_products(kernel_case)) continue;
      testing::RegisterTest(variant.suite, kernel_case.name.c_str(), nullptr, nullptr, __FILE__,
                            __LINE__, [=] { return new Conformance(variant, kernel_case); });
    }
  }
  return true;
}();

}  // namespace
}  // namespace spillway::test
