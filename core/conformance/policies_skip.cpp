#include <algorithm>

#include "base/units.hpp"
#include "conformance/other_size.hpp"
#include "conformance/policies.hpp"
#include "spillway/skip.h"

namespace spillway::conformance {

namespace {

constexpr size_t guard_blocks = 64;
constexpr uint8_t guard_mark = 0xa5;

struct SkipScene {
  uint32_t layers = 32;
  bool measuring_fails = false;
  bool measured = false;

  // Similarities rise towards the later layers, as those of trained models do.
  static spw_status measure(void* context, double* similarity, spw_error* error) {
    SkipScene& scene = *static_cast<SkipScene*>(context);
    scene.measured = true;
    return spw::guard(error, [&] {
      if (scene.measuring_fails) fail("the similarities could not be measured.");
      for (uint32_t i = 0; i < scene.layers; ++i) similarity[i] = 1 - 0.2 / (i + 1);
    });
  }

  std::vector<uint8_t> choose(const Plugin& plugin) {
    std::vector<spw_block> blocks;
    for (uint32_t layer = 0; layer < layers; ++layer) {
      blocks.push_back({24 * MiB, layer, SPW_BLOCK_ATTENTION});
      blocks.push_back({100 * MiB, layer, SPW_BLOCK_FEED_FORWARD});
    }
    const spw_skip_view view{sizeof view,
                             "the suite's model",
                             "0123456789abcdef",
                             layers,
                             blocks.data(),
                             blocks.size(),
                             this,
                             measure};
    std::vector<uint8_t> skipped(blocks.size());
    skipped.resize(blocks.size() + guard_blocks, guard_mark);
    OtherSize sized(spw_skip_advice{.skipped = skipped.data()});
    const spw_skip_advice& advice = *sized.get();
    try {
      plugin.call(plugin.table<spw_skip>(SPW_SKIP_INTERFACE).choose, &view, sized.get());
    } catch (const Failure& failure) {
      if (*failure.what() == '\0') fail("it fails without a message.");
      if (failure.status() == SPW_BAD_INPUT) throw Declined{failure.what()};
      throw;
    }

    sized.require_honoured("spw_skip_advice");
    if (advice.skipped != skipped.data()) fail("skipped was replaced instead of written to.");
    if (std::ranges::count(std::span(skipped).last(guard_blocks), guard_mark) != guard_blocks) {
      fail("it wrote past the last of {} blocks.", blocks.size());
    }
    skipped.resize(blocks.size());
    if (std::ranges::max(skipped) > 1) fail("a block is marked with neither 0 nor 1.");
    const bool possible = advice.perplexity >= 1 && advice.full_perplexity >= 1 &&
                          advice.kl_divergence >= 0 && advice.top_agreement >= 0 &&
                          advice.top_agreement <= 1;
    if (advice.measured != 0 && !possible) fail("it reports a cost that no measurement gives.");
    return skipped;
  }
};

template <uint32_t layers>
void marks_only_blocks(const PluginFactory& create) {
  SkipScene{layers}.choose(create());
}

void chooses_alike_twice(const PluginFactory& create) {
  if (SkipScene{}.choose(create()) != SkipScene{}.choose(create())) {
    fail("two instances chose differently, so a run could not be repeated.");
  }
}

void passes_on_a_failed_measurement(const PluginFactory& create) {
  SkipScene scene{.measuring_fails = true};
  try {
    scene.choose(create());
  } catch (const Failure&) {
    if (scene.measured) return;
    throw;
  }
  if (scene.measured) fail("it chose although measure_similarity had failed.");
}

}  // namespace

std::span<const PolicyCase> skip_cases() {
  static constexpr PolicyCase cases[] = {
      {"MarksOnlyTheBlocksOfADeepModel", marks_only_blocks<80>},
      {"MarksOnlyTheBlocksOfOneLayer", marks_only_blocks<1>},
      {"ChoosesAlikeTwice", chooses_alike_twice},
      {"PassesOnAFailedMeasurement", passes_on_a_failed_measurement},
  };
  return cases;
}

}  // namespace spillway::conformance
