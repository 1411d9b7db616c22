// The ways of kernels-cuda that only large shapes take, and what it adds to the interface.
#include <gtest/gtest.h>

#include <cmath>

#include "base/timeline.hpp"
#include "base/units.hpp"
#include "conformance/kernels_attention.hpp"
#include "conformance/kernels_delta_net.hpp"
#include "conformance/kernels_experts.hpp"
#include "conformance/kernels_projection.hpp"
#include "spillway/formats.hpp"
#include "subject.hpp"
#include "support/files.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!subject_.kernels) GTEST_SKIP() << subject_.obstacle;
  }
  KernelSet& kernels() const { return *subject_.kernels; }

  Subject subject_{"kernels-cuda", {}};
};

// Each token is a single 1, so its result is a column of the weights.
TEST_F(Gpu, ProjectsATileTooLargeToExpandAtOnce) {
  constexpr uint64_t rows = 16700;
  constexpr uint64_t columns = 4096;
  conformance::Random random(1);
  const conformance::Weights weights = random_weights(random, SPW_TYPE_Q4_K, rows, columns);
  conformance::Rig rig(kernels());
  const spw_operand tile = rig.weights(weights.type, rows, columns);
  rig.write(tile.data, weights.bytes);
  const spw_attribute types{"weight_types", 1 << SPW_TYPE_Q4_K};
  for (const uint64_t tokens : {5, 17, 64, 127, 129}) {
    conformance::Matrix in(tokens, columns);
    conformance::Table<conformance::Expected> expected(tokens, rows);
    for (uint64_t token = 0; token < tokens; ++token) {
      const uint64_t column = random.below(columns);
      in[token][column] = 1;
      for (uint64_t row = 0; row < rows; ++row) {
        const auto* blocks = reinterpret_cast<const spw::Q4_K*>(&weights.bytes[row * tile.stride]);
        // A weight is a difference of terms that are up to 256 steps large.
        const double terms = 256 * std::abs(blocks[column / 256].scale(column % 256 / 16));
        const double weight = weights.decoded[row][column];
        expected[token][row] = {
            weight, std::abs(weight) * conformance::bf16_step / 2 + terms * conformance::f32_step};
      }
    }
    const spw_operand source = rig.matrix(tokens, columns);
    const spw_operand packed = rig.packed(tokens, columns, 1 << SPW_TYPE_Q4_K);
    const spw_operand out = rig.matrix(tokens, rows);
    rig.write(source, in);
    rig.run({{SPW_PACK, {packed, source}, {types}}, {SPW_PROJECT, {out, packed, tile}, {types}}});
    expect_close(fmt::format("{} tokens", tokens), rig.read(out), expected);
  }
  rig.expect_margins_untouched("a large tile");
}

TEST_F(Gpu, RunsExpertsOfPublishedSizes) {
  constexpr int32_t q8 = SPW_TYPE_Q8_0;
  constexpr int32_t fp4 = SPW_TYPE_MXFP4;
  for (const conformance::ExpertShape& shape : std::vector<conformance::ExpertShape>{
           {1, 2048, 768, {q8, q8, q8}, 128, 8},
           {2048, 2048, 768, {SPW_TYPE_Q4_K, SPW_TYPE_Q4_K, SPW_TYPE_Q6_K}, 128, 8},
           {1, 2880, 2880, {fp4, fp4, fp4}, 4, 4, SPW_CURVE_CLAMPED, 7},
           {200, 2880, 2880, {fp4, fp4, fp4}, 3, 2, SPW_CURVE_CLAMPED, 7}}) {
    conformance::Rig rig(kernels());
    const conformance::Experts experts(rig, shape);
    rig.run({experts.operation()});
    experts.verify(1 + shape.tokens * shape.choices / 12);
  }
}

// For each value of the option `products` that the suite's shapes do not exhaust.
class GpuProducts : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (!subject_.kernels) GTEST_SKIP() << subject_.obstacle;
  }
  KernelSet& kernels() const { return *subject_.kernels; }

  Subject subject_{"kernels-cuda", {{"products", GetParam()}}};
};

// These formats are the four kinds of scaling. The last count makes two bands, with a run to spare.
TEST_P(GpuProducts, ProjectsOnBothSidesOfEachTileWidth) {
  for (const uint64_t tokens : {16, 17, 32, 33, 64, 65, 96, 97, 128, 129, 1030}) {
    conformance::try_projection(kernels(), {tokens,
                                            256,
                                            {{SPW_TYPE_Q8_0, 131, true},
                                             {SPW_TYPE_Q4_K, 70, false, true},
                                             {SPW_TYPE_Q6_K, 9},
                                             {SPW_TYPE_Q2_K, 9}}});
  }
}

// Blocks share these columns unevenly. On a small GPU the tiles also take turns at the scratch.
TEST_P(GpuProducts, ProjectsLongRowsOfManyTiles) {
  for (const uint64_t tokens : {3, 40, 70}) {
    std::vector<conformance::TileShape> tiles(tokens < 70 ? 16 : 2, {SPW_TYPE_Q5_1, 250});
    tiles[0] = {SPW_TYPE_IQ4_NL, 131, true, true, -2.5};
    conformance::try_projection(kernels(), {tokens, 32 * 329, tiles});
  }
}

// In F16 that takes two products.
TEST_P(GpuProducts, ProjectsMoreSumsThanTheScratchHolds) {
  conformance::try_projection(
      kernels(), {1024, 32, {{SPW_TYPE_Q8_0, 8300, true, true}, {SPW_TYPE_F16, 8200, true}}});
}

TEST_P(GpuProducts, RunsExpertsWhoseGateAndUpAreScaledDifferently) {
  for (const uint64_t tokens : {9, 50, 150}) {
    conformance::try_experts(
        kernels(), {tokens, 256, 256, {SPW_TYPE_Q5_K, SPW_TYPE_IQ2_XS, SPW_TYPE_Q2_K}, 3});
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, GpuProducts,
                         testing::Values("bf16", "int8", "cublas-fp16", "fixed"));

TEST_F(Gpu, AttendsInPassesThatFillEveryProcessor) {
  for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
    for (const uint64_t size : {64, 128}) {
      conformance::Rig rig(kernels());
      conformance::Attention attention(rig, {size, 64, 8, type}, 2, 1024);
      attention.pass({{0, 701}, {1, 70}});
      conformance::Step tree{1, 750};
      for (int32_t node = 0; node < tree.tokens; ++node) tree.parents.push_back(node / 3 - 1);
      attention.pass({{0, 1}, tree});
    }
  }
}

TEST_F(Gpu, AttendsWithEveryOptionInPassesThatFillEveryProcessor) {
  for (const uint64_t size : {64, 128, 256, 512}) {
    conformance::Rig rig(kernels());
    conformance::Attention attention(rig,
                                     {.head_size = size,
                                      .heads = size > 128 ? 32U : 64U,
                                      .kv_heads = 4,
                                      .value_size = 1e6F,
                                      .window = 150,
                                      .sinks = true,
                                      .gated = true},
                                     2, 1216);
    attention.pass({{0, 541}, {1, 270}});
    // Two long branches, so that the window moves past the trunk's end.
    conformance::Step tree{1, 560};
    for (int32_t node = 0; node < tree.tokens; ++node) {
      tree.parents.push_back(node % 300 == 0 ? -1 : node - 1);
    }
    attention.pass({{0, 1}, tree});
  }
}

TEST_F(Gpu, RecursWithTheHeadsOfRealModels) {
  for (const uint64_t heads : {32, 48}) {
    conformance::Rig rig(kernels());
    conformance::DeltaStates states(rig, {128, 128, 16, heads, 4, heads == 32}, 2);
    states.pass({{100, -1, 0, 0, 4, 1, 64}});
    states.pass({{5, 0, 0, 3}, {1, 1, 1}});
  }
}

TEST_F(Gpu, RefusesDeltaNetHeadsThatItsKernelsLack) {
  for (const conformance::DeltaShape& shape : {conformance::DeltaShape{132}, {32, 129}, {30}}) {
    conformance::Rig rig(kernels());
    conformance::DeltaStates states(rig, shape, 1);
    EXPECT_THAT([&] { states.pass({{1}}); },
                testing::ThrowsMessage<Failure>(testing::HasSubstr("the GPU's kernels take")));
  }
}

TEST_F(Gpu, AttendsWithHeadsTooWideForTheTensorCores) {
  for (const uint64_t size : {258, 576, 1024}) {
    conformance::Rig rig(kernels());
    conformance::Attention attention(rig, {.head_size = size, .norms = true}, 1, 128);
    for (const int32_t tokens : {70, 1}) attention.pass({{0, tokens}});
  }
}

TEST_F(Gpu, ReplaysARunAfterItsGraphWasDropped) {
  conformance::Rig rig(kernels());
  const std::vector<conformance::TileShape> tiles(99, {SPW_TYPE_Q8_0, 2});
  conformance::Projection projection(rig, {1, 64, tiles});
  conformance::Rig::Run run = rig.prepare(projection.operations());
  for (uint64_t turn = 0; turn < 2; ++turn) {
    for (run.replay_key = 1; run.replay_key < 200; ++run.replay_key) {
      rig.submit(run);
      rig.submit(run);
    }
    run.replay_key = 1;
    projection.fill(turn);
    rig.submit(run);
    projection.verify();
  }
}

TEST_F(Gpu, RefusesAGpuThatIsNotThere) {
  const PluginChoice choice = choose_plugin("kernels-cuda", {{"gpu", "99"}});
  EXPECT_THAT(refusal_of([&] { subject_.host.create(choice); }), has_all({"gpu is 99"}));
}

TEST_F(Gpu, RefusesProductsThatItLacks) {
  const PluginChoice choice = choose_plugin("kernels-cuda", {{"products", "int4"}});
  EXPECT_THAT(refusal_of([&] { subject_.host.create(choice); }), has_all({"products is int4"}));
}

TEST_F(Gpu, PutsBothQueuesOnTheTimeline) {
  const TemporaryFolder folder;
  {
    Timeline timeline(folder / "trace.json");
    const PluginLoader host({}, &timeline);
    KernelSet traced(host.create(choose_plugin("kernels-cuda")));
    conformance::Rig rig(traced);
    conformance::Projection projection(rig, {1, 256, {{SPW_TYPE_Q4_K, 8}}});
    projection.fill(1);
    rig.run(projection.operations());
    traced.copy(SPW_QUEUE_COPY,
                make_copy(SPW_COPY_WITHIN_DEVICE, rig.allocate(KiB), rig.allocate(KiB), KiB));
    traced.finish(SPW_QUEUE_COPY);
  }
  EXPECT_THAT(read_file(folder / "trace.json"),
              has_all({R"("device compute")", R"("link")", R"("run")", R"("copy")"}));
}

}  // namespace
}  // namespace spillway::test
