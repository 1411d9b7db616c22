#include "plan/kv_layout.hpp"

#include <gtest/gtest.h>

#include "base/units.hpp"
#include "plan/cost_model.hpp"

namespace spillway {
namespace {

// Each layer has parts of full attention with slots of these sizes.
KvShape shape_with(uint32_t layers, const std::vector<uint64_t>& slot_bytes) {
  std::vector<StepNeeds> steps;
  for (uint32_t layer = 0; layer < layers; ++layer) {
    for (uint32_t part = 0; part < slot_bytes.size(); ++part) {
      const StepNeeds::State state{.slot_bytes = slot_bytes[part], .part = part};
      steps.emplace_back(StepNeeds({}, {}, {state}, {})).layer = layer;
    }
  }
  return {steps, SPW_TYPE_KV_F16};
}

KvShape llama_70b() { return shape_with(80, {spw_kv_slot_bytes(SPW_TYPE_KV_F16, 8, 128)}); }

PageNeeds full_pages(uint64_t count, uint64_t written = 1) { return {{{count, 0, 0}}, written}; }

TEST(KvLayouts, WhatFitsOnTheDeviceHasNoRing) {
  const KvShape kv = llama_70b();
  const uint64_t bytes = kv.bytes(full_pages(1000).pages);
  EXPECT_EQ(lay_out(kv, full_pages(1000), bytes, 0), KvLayout{full_pages(1000).pages});
  EXPECT_FALSE(lay_out(kv, full_pages(1001), bytes, 0));
}

// 100,000 tokens are 1,563 pages, of which 20 GiB hold 1,008. Two buffers of 574 rows, at 80 to a
// page and with one page more, take 18 of those. One place in RAM stays free.
TEST(KvLayouts, The70BsRingTakesUnderTwoHundredthsOfItsCache) {
  const KvShape kv = llama_70b();
  EXPECT_EQ(lay_out(kv, full_pages(1563), 20 * GiB, 12 * GiB), (KvLayout{{{990, 0, 0}}, 18, 574}));
  EXPECT_FALSE(lay_out(kv, full_pages(1563), 20 * GiB, 11 * GiB));
  EXPECT_FALSE(lay_out(kv, full_pages(1563, 991), 20 * GiB, 12 * GiB));
}

TEST(KvLayouts, ASingleLayerGainsNothingFromRam) {
  const KvShape kv = shape_with(1, {1024});
  EXPECT_FALSE(lay_out(kv, full_pages(101), kv.bytes(full_pages(100).pages), GiB));
}

TEST(KvLayouts, RowsAreAlignedAndHoldThePartsOfEverySize) {
  for (uint32_t layers = 1; layers < 100; ++layers) {
    const PageShape page = shape_with(layers, {272, 1168}).pages[StateKind::full];
    const StateRing ring(page);
    EXPECT_EQ(ring.rows_per_page * ring.row_bytes, page.bytes());
    EXPECT_EQ(ring.row_bytes % 16, 0);
    EXPECT_GE(ring.row_bytes, 1168 * SPW_PAGE_SLOTS);
    EXPECT_LT(ring.row_bytes, 2 * 1168 * SPW_PAGE_SLOTS);
  }
}

TEST(KvLayouts, TheCpuTakesMoreWeightsWhileTheOverflowHasTheLink) {
  std::vector<Tile> tiles(1280);
  for (uint32_t i = 0; i < tiles.size(); ++i)
    tiles[i] = {{0, 0, 32 * MiB}, 56 * MiB, i / 16, i / 16};
  const Plan plan = make_plan({tiles}, {GiB, 64 * GiB}, 0);
  const CostModel costs({tiles}, {900e9, 100e12, 24e9, 50e9, 1e13, 20e9, 40e9, 7e9});
  const Prediction without = costs.predict(plan, 1);
  const Prediction with = costs.predict(plan, 1, 0, 0, 12 * GiB);
  EXPECT_GT(with.cpu_share, without.cpu_share + 0.1);
  // Together the two roads carry 60 GB/s.
  EXPECT_NEAR(with.seconds - without.seconds, 12.0 * GiB / 60e9, 0.03);
}

}  // namespace
}  // namespace spillway
