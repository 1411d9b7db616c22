#include <algorithm>
#include <numeric>

#include "base/units.hpp"
#include "conformance/other_size.hpp"
#include "conformance/policies.hpp"
#include "spillway/prefetch.h"

namespace spillway::conformance {

namespace {

// A model of four steps a layer, with its tiles dealt out over the first `tiers` tiers.
class PrefetchScene {
 public:
  PrefetchScene(Plugin plugin, uint32_t layers, int32_t tiers)
      : plugin_(std::move(plugin)), table_(plugin_.table<spw_prefetch>(SPW_PREFETCH_INTERFACE)) {
    for (uint32_t i = 0; i <= 8 * layers; ++i) {
      const int32_t role = i / 2 % 4 == 2 ? SPW_ROLE_SHAREABLE : SPW_ROLE_ORDINARY;
      tiles_.push_back({(1 + i % 7) * MiB + 144 * i, i / 8, i / 2, role,
                        static_cast<int32_t>(i % static_cast<uint32_t>(tiers))});
    }
    tiles_.push_back({3 * MiB, layers, 4 * layers + 1, SPW_ROLE_LOOKUP, tiers - 1});
    view = {sizeof view, tiles_.data(),          tiles_.size(), 900e9, 25e9, 40e9, 7e9, GiB, GiB,
            0,           4096 * uint64_t{layers}};
  }

  void lay_out() const {
    std::vector<uint32_t> each(tiles_.size());
    std::iota(each.begin(), each.end(), 0);
    std::vector<uint32_t> order = each;
    OtherSize advice(spw_layout_advice{0, 16 * MiB, 16 * MiB, order.data()});
    plugin_.call(table_.lay_out, &view, advice.get());
    advice.require_honoured("spw_layout_advice");
    if (advice->keep_order != order.data()) fail("keep_order was replaced instead of written to.");
    std::ranges::sort(order);
    if (order != each) fail("keep_order does not name each of {} tiles once.", each.size());
  }

  // Uses up the tiles of two passes one by one, and fetches as advised.
  void stream() const {
    std::vector<uint32_t> route;
    for (uint32_t i = 0; i < 2 * tiles_.size(); ++i) {
      const uint32_t id = i % tiles_.size();
      if (tiles_[id].tier != SPW_TIER_DEVICE && tiles_[id].role != SPW_ROLE_LOOKUP) {
        route.push_back(id);
      }
    }
    spw_queues queues{sizeof queues, route.data(), route.size(), 0, 0};
    for (;; ++queues.coming, --queues.coming_count) {
      OtherSize advice(spw_fetch_advice{0, queues.coming_count, queues.coming_count});
      table_.fetch(plugin_.self(), &view, &queues, advice.get());
      advice.require_honoured("spw_fetch_advice");
      if (std::max(advice->read, advice->copy) > queues.coming_count) {
        fail("it advises to read {} and to copy {} of {} coming tiles.", advice->read, advice->copy,
             queues.coming_count);
      }
      if (queues.coming_count == 0) return;
      queues.read = std::max({queues.read, advice->read, size_t{1}}) - 1;
      queues.copied = std::min(std::max({queues.copied, advice->copy, size_t{1}}) - 1, queues.read);
    }
  }

  spw_prefetch_view view{};

 private:
  Plugin plugin_;
  const spw_prefetch& table_;
  std::vector<spw_tile> tiles_;
};

template <uint32_t layers, int32_t tiers>
void advises_within_range(const PluginFactory& create) {
  const PrefetchScene scene(create(), layers, tiers);
  scene.lay_out();
  scene.stream();
}

void copes_with_unknown_roads(const PluginFactory& create) {
  PrefetchScene scene(create(), 8, 3);
  for (double* bandwidth : {&scene.view.drive_bandwidth, &scene.view.host_bandwidth,
                            &scene.view.link_bandwidth, &scene.view.device_bandwidth}) {
    *bandwidth = 0;
    scene.lay_out();
    scene.stream();
  }
}

void lays_out_again_as_the_cache_grows(const PluginFactory& create) {
  PrefetchScene scene(create(), 8, 2);
  for (; scene.view.device_bytes >= 8 * MiB; scene.view.device_bytes /= 2) {
    scene.view.kv_bytes = GiB - scene.view.device_bytes;
    scene.lay_out();
    scene.stream();
  }
}

}  // namespace

std::span<const PolicyCase> prefetch_cases() {
  static constexpr PolicyCase cases[] = {
      {"AdvisesWithinRangeOverThreeTiers", advises_within_range<80, 3>},
      {"AdvisesWithinRangeWhenAllIsResident", advises_within_range<8, 1>},
      {"AdvisesWithinRangeWhenEveryBlockIsSkipped", advises_within_range<0, 2>},
      {"CopesWithUnknownRoads", copes_with_unknown_roads},
      {"LaysOutAgainAsTheCacheGrows", lays_out_again_as_the_cache_grows},
  };
  return cases;
}

}  // namespace spillway::conformance
