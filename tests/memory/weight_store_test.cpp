// Whatever is requested, cancelled and evicted, a weight that is pinned has the file's bytes.
#include <cstring>

#include "transport.hpp"
#include "weights/expert_loader.hpp"

namespace spillway::test {
namespace {

constexpr uint32_t experts = 48;

class Store : public Transport {
 protected:
  void open(const Plugin& storage) {
    store.reset();
    drive.emplace(storage).open(path);
    store.emplace(Weights{tiles_, layers_}, std::span(&device_pointer_, 1), *drive, pages_, MiB);
  }
  Plan plan(uint64_t on_device, uint64_t in_ram) const {
    return make_plan({tiles_, layers_},
                     {.device_bytes = GiB,
                      .ram_bytes = GiB,
                      .device_experts = on_device * layers_[0].slot_bytes(Tier::device),
                      .ram_experts = in_ram * layers_[0].slot_bytes(Tier::ram)},
                     0);
  }
  void expect_its_bytes(ExpertId id, Tier tier) {
    store->pin({&id, 1}, tier);
    for (size_t part = 0; part < 3; ++part) {
      const Extent extent = layers_[0].extent(id, part);
      ASSERT_EQ(
          std::memcmp(store->slot(id, tier).parts[part], &content[extent.offset], extent.bytes), 0)
          << "expert " << id;
    }
    store->release({&id, 1}, tier);
  }
  // Returns how many failures it met.
  int churn(uint32_t seed) {
    std::mt19937 random(seed);
    store->replace_plan(plan(7, 9));
    int failures = 0;
    int checked = 0;
    for (int step = 0; step < 1500; ++step) {
      const auto tier = static_cast<Tier>(random() % 2);
      const auto owners = store->pool(0, tier).owners();
      const ExpertId held = owners[random() % owners.size()];
      try {
        if (const auto choice = random() % 100; choice < 45) {
          store->request(random() % experts, tier, static_cast<Priority>(random() % 3));
        } else if (choice == 45) {
          store->abandon();
          store->replace_plan(plan(2 + random() % 9, 2 + random() % 9));
        } else if (held != SlotPool::none && choice < 75) {
          store->evict(held, tier);
        } else if (held != SlotPool::none) {
          expect_its_bytes(held, tier);
          ++checked;
        }
      } catch (const Failure& failure) {
        EXPECT_THAT(failure.what(), testing::HasSubstr("was made to fail"));
        store->abandon();
        ++failures;
      }
    }
    EXPECT_GT(checked, 100);
    return failures;
  }

 private:
  std::vector<Tile> tiles_{{{0, 0, page_bytes}}};
  // At odd offsets, so that direct reads are widened.
  std::vector<ExpertLayer> layers_{
      {0,
       0,
       experts,
       2,
       {{{0, 32, 50'000}, {0, 2'500'032, 50'000}, {0, 5'000'032, 60'000}}},
       {50'000, 50'000, 60'000}}};
  PageSource pages_;
  Device device_{plugins.create(choose_plugin("kernels-cpu", {{"threads", "1"}}))};
  Device* device_pointer_ = &device_;

 protected:
  std::optional<DriveQueue> drive;
  std::optional<WeightStore> store;
};

TEST_F(Store, HoldsTheRightBytesThroughLateAndCancelledReads) {
  open(plugins.create(choose_plugin("storage-uring", {{"simulate_latency_us", "200"}})));
  EXPECT_EQ(churn(1), 0);
  open(plugins.create(choose_plugin("storage-mmap")));
  EXPECT_EQ(churn(2), 0);
}

TEST_F(Store, HoldsTheRightBytesThroughFailedReads) {
  for (const char* function : {"submit", "poll"}) {
    open(faulty("storage-mmap", function, 5, 30));
    EXPECT_GT(churn(3), 0) << function;
  }
}

TEST_F(Store, WhenACacheShrinksTheLeastValuableLeaveWhateverTheirSlots) {
  open(plugins.create(choose_plugin("storage-mmap")));
  ExpertCache cache(*store, nullptr);
  store->replace_plan(plan(20, experts));
  ExpertLoader(*store, cache).load([](uint64_t, uint64_t) {});
  const std::vector<ExpertId> chosen{19, 17, 11, 2};
  for (const ExpertId id : chosen) cache.begin_step({}, {&id, 1}, ExpertCache::Stay::kept);
  cache.make_way_for(plan(4, experts));
  store->replace_plan(plan(4, experts));
  for (const ExpertId id : chosen) {
    ASSERT_TRUE(store->holds(id, Tier::device)) << id;
    expect_its_bytes(id, Tier::device);
  }
}

}  // namespace
}  // namespace spillway::test
