// The cases of index.
#include "conformance/kernels_index.hpp"
#include "conformance/kernels_paged_passes.hpp"

namespace spillway::conformance {
namespace {

constexpr unsigned qwen_parts = IndexShape::query_norm | IndexShape::pool_norm;
constexpr unsigned deepseek_parts = IndexShape::weights | IndexShape::key_norm;
constexpr unsigned glm_parts = deepseek_parts | IndexShape::gates;

// No pool spans two passes, so equal pools have gone the same way.
void index_whole_pools(KernelSet& kernels, const IndexShape& shape) {
  Rig rig(kernels);
  Index index(rig, shape, 1, 1280);
  for (const int32_t pools : {1, 290, 1, 2, 9})
    index.pass({{0, pools * static_cast<int32_t>(shape.pool)}});
}

void index_a_long_history(KernelSet& kernels, const IndexShape& shape) {
  Rig rig(kernels);
  Index index(rig, shape, 2, 3072);
  index.remember({{0, 2040}});
  index.pass({{0, 30}});  // outgrows the budget
  index.remember({{0, 888}});
  for (const int32_t tokens : {1, 1, 1, 17}) index.pass({{0, tokens}});
  index.pass({{1, 9}, {0, 5, {-1, 0, -1, 2, 3}}});
}

}  // namespace

void add_index_cases(KernelSuite& suite) {
  add_paged_cases<Index>(suite, "Index",
                         {{4, 128, 4, 16, qwen_parts, 32, true},
                          {32, 128, 4, 32, glm_parts},
                          {3, 32, 16, 48, glm_parts},
                          {8, 64, 1, 13, deepseek_parts, 16},
                          {5, 22, 3, 9, glm_parts | qwen_parts, 4, false, 1.35F, Layout::awkward}});

  suite.add("IndexTakesEachMixOfOperands", [](KernelSet& kernels) {
    for (unsigned parts = 0; parts < 32; ++parts) {
      prompt_then_decode<Index>(
          kernels, {3, 16, 2, 10, parts, parts % 3 * 4, parts % 5 < 2, parts % 7 < 3 ? 1.7F : 0});
    }
  });

  suite.add_for_shapes("IndexTakesAnyShape", grow_long_branches<Index>,
                       {{1, 2, 1, 1},
                        {1, 2, 2, 2, 0, 1},
                        {2, 6, 7, 21, glm_parts, 0, false, 0, Layout::awkward},
                        {2, 16, SPW_MOST_POOLED, SPW_MOST_POOLED, glm_parts, 8},
                        {67, 16, 5, 60, deepseek_parts},
                        {2, 256, 8, 40, qwen_parts, 64, true},
                        {2, 130, 1, 300}});

  suite.add_for_shapes("IndexTakesHugeAndTinyValues", prompt_then_decode<Index>,
                       {{.input_size = 1e7F},
                        {.size = 128, .parts = IndexShape::gates, .input_size = 1e7F},
                        {.size = 128, .input_size = 1e-7F},
                        {.pool = 1, .input_size = 1e-7F}});

  const auto add_for_inputs = [&](const char* name, IndexInputs inputs) {
    std::vector<IndexShape> shapes{{1, 16, 1, 100, IndexShape::weights},
                                   {2, 128, 4, 40, glm_parts},
                                   {32, 128, 1, 7, deepseek_parts},
                                   {3, 32, 4, 800, qwen_parts | IndexShape::weights}};
    for (IndexShape& shape : shapes) shape.inputs = inputs;
    suite.add_for_shapes(name, index_whole_pools, shapes);
  };
  add_for_inputs("IndexChoosesTheEarlierOfEqualPools", IndexInputs::repeated);
  add_for_inputs("IndexKeepsToItsBudgetAmongNearTies", IndexInputs::nearly_repeated);
  add_for_inputs("IndexTakesZeroNegativeAndNanScores", IndexInputs::degenerate);

  suite.add_for_shapes("IndexTakesTheShapesOfQwenGlmAndDeepSeek", index_a_long_history,
                       {{4, 128, 4, 2048, qwen_parts, 32, true},
                        {32, 128, 4, 2048, glm_parts},
                        {32, 128, 16, 2048, glm_parts},
                        {64, 128, 1, 2048, deepseek_parts, 32, true}});
}

}  // namespace spillway::conformance
