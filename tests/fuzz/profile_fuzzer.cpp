// An input is a skip profile, which is asked for advice on a model of eight layers.
#include <array>
#include <cmath>

#include "harness.hpp"
#include "skip-policy/profile.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace spillway::fuzz;
  std::array<spw_block, 16> blocks{};
  for (uint32_t at = 0; at < blocks.size(); ++at) {
    blocks[at] = {1, at / 2, at % 2 == 0 ? SPW_BLOCK_ATTENTION : SPW_BLOCK_FEED_FORWARD};
  }
  const spw_skip_view view{sizeof view, "m", "f", blocks.size() / 2, blocks.data(), blocks.size()};
  allow_refusal([&] {
    const skip::Profile profile(file_holding(as_text(data, size)));
    for (const size_t point : {profile.point_within(5), profile.point_within(1e9), size_t{1}}) {
      std::array<uint8_t, blocks.size()> skipped{};
      spw_skip_advice advice{sizeof advice, skipped.data()};
      profile.advise(point, view, advice);
      require(static_cast<size_t>(std::ranges::count(skipped, 1)) >= point);
      require(std::isfinite(advice.perplexity / std::max(advice.full_perplexity, 1.0)));
      require(advice.top_agreement >= 0 && advice.top_agreement <= 1);
    }
  });
  return 0;
}
