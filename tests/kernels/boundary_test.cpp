// What crosses into a kernel set: structs of another size, masks of types, and the choice of a GPU.
#include <gtest/gtest.h>

#include <array>

#include "conformance/other_size.hpp"
#include "spillway/gpu_choice.hpp"
#include "spillway/operation_rules.hpp"
#include "subject.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

TEST(AnOlderHost, HasNoFieldReadBeyondItsCopy) {
  const Subject cpu("kernels-cpu", {});
  for (const int32_t queue : {SPW_QUEUE_COMPUTE, SPW_QUEUE_COPY}) {
    std::string out = "....";
    conformance::OtherSize copy(make_copy(SPW_COPY_TO_HOST, out.data(), "abcd", 2, 2, 2),
                                offsetof(spw_copy, source_stride));
    copy->source_stride = 2;
    cpu.kernels->copy(queue, *copy.get());
    cpu.kernels->finish(queue);
    EXPECT_EQ(out, "abab");
  }
}

spw::Operation a_pack() {
  return {SPW_PACK, {{nullptr, 1, 32, 0, SPW_TYPE_PACKED}, spw::floats(nullptr, 1, 32)}, {}};
}

TEST(AMaskOfWeightTypes, KeepsEveryPairOfTypes) {
  for (int high = 0; high < 64; ++high) {
    for (int low = 0; low <= high; ++low) {
      const uint64_t mask = uint64_t{1} << high | uint64_t{1} << low;
      const spw::Operation pack = spw::with_weight_types(a_pack(), mask);
      spw::check_operation(pack.view(), spw::Formats::mask);
      ASSERT_EQ(spw::weight_types_in(pack.view()), mask);
      // Released kernel sets know one attribute.
      ASSERT_EQ(pack.attributes.size(), high < 53 ? 1U : 2U);
    }
  }
}

TEST(AMaskOfWeightTypes, IsRefusedWhereItMayHaveBeenRounded) {
  spw::Operation pack = a_pack();
  pack.attributes = {{"weight_types", 0x1p53}};
  EXPECT_THAT(refusal_of([&] { spw::check_operation(pack.view(), spw::Formats::mask); }),
              has_all({"mask of weight types"}));
}

constexpr int gtx_1080 = 61;
constexpr int rtx_2080 = 75;
constexpr int rtx_3090 = 86;
constexpr int rtx_5090 = 120;

TEST(TheDefaultGpu, IsTheFirstThatCanRunTheBuild) {
  EXPECT_EQ(spw::choose_gpu("auto", std::array{gtx_1080, rtx_3090}, rtx_3090), 1);
  EXPECT_EQ(spw::choose_gpu("auto", std::array{rtx_2080, rtx_3090}, rtx_2080), 0);
  EXPECT_EQ(spw::choose_gpu("auto", std::array{gtx_1080, rtx_3090, rtx_5090}, 90), 2);
  EXPECT_THAT(refusal_of([] {
                spw::choose_gpu("auto", std::array{52, gtx_1080}, rtx_2080);
              }),
              has_all({"GPU 1", "6.1", "needs 7.5"}));
}

TEST(ANamedGpu, IsTakenOrRefused) {
  const std::array gpus{gtx_1080, rtx_3090, rtx_5090};
  EXPECT_EQ(spw::choose_gpu("2", gpus, rtx_2080), 2);
  EXPECT_THAT(refusal_of([&] { spw::choose_gpu("0", gpus, rtx_2080); }), has_all({"GPU 0", "6.1"}));
  for (const std::string option : {"3", "-1", "1x", ""}) {
    EXPECT_THAT(refusal_of([&] { spw::choose_gpu(option, gpus, rtx_2080); }),
                has_all({"choose auto, or from 0 to 2"}));
  }
}

}  // namespace
}  // namespace spillway::test
