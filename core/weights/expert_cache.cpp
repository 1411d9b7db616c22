#include "weights/expert_cache.hpp"

#include <algorithm>

namespace spillway {

namespace {

constexpr uint64_t highest_score = uint64_t{1} << 60;

}  // namespace

void ExpertCache::make_way_for(const Plan& plan) {
  for (size_t index = 0; index < plan.device_slots.size(); ++index) {
    for (const Tier tier : {Tier::device, Tier::ram}) {
      SlotPool& pool = store_.expert_pool(index, tier);
      const auto& slots = tier == Tier::device ? plan.device_slots : plan.ram_slots;
      make_room(pool, tier, pool.size() - pool.kept_at(slots[index]), false);
    }
  }
}

// Evenly from all layers, since nothing is known of what will be wanted.
std::vector<ExpertId> ExpertCache::loading_order(size_t pool) {
  std::vector<ExpertId> order;
  const SlotPool& device = store_.expert_pool(pool, Tier::device);
  if (loaded_ && store_.plan().caches_experts()) return order;
  for (ExpertId id = 0; id < store_.experts(); ++id) {
    if (&store_.pool(id, Tier::device) == &device && !store_.holds(id, Tier::device)) {
      order.push_back(id);
    }
  }
  std::ranges::stable_sort(order, {}, [&](ExpertId id) { return id - store_.layer_of(id).first; });
  order.resize(std::min(order.size(), device.size() + store_.expert_pool(pool, Tier::ram).size()));
  return order;
}

bool ExpertCache::load(const std::function<void(uint64_t done, uint64_t total)>& progress) {
  std::vector<std::vector<ExpertId>> orders;
  uint64_t total = 0;
  for (size_t pool = 0; pool < store_.expert_pools().pools.size(); ++pool) {
    for (const ExpertId id : orders.emplace_back(loading_order(pool))) {
      total += store_.layer_of(id).bytes();
    }
  }
  uint64_t done = 0;
  for (std::span<const ExpertId> order : orders) {
    while (!order.empty()) {
      SlotPool& ram = store_.pool(order[0], Tier::ram);
      // A block at a time, since one that has been filled is quick to pin.
      const auto batch = order.first(std::min({order.size(), ram.block_slots(), ram.size()}));
      bring(Tier::ram, batch);
      for (const ExpertId id : batch) {
        if (store_.holds(id, Tier::ram)) store_.pin({&id, 1}, Tier::ram);
      }
      for (const ExpertId id : batch) {
        done += store_.layer_of(id).bytes();
        if (!store_.holds(id, Tier::ram)) fail("reads that have not returned hold the cache.");
        ram.block(store_.slot_indices(Tier::ram)[id])->pin_once(store_.device().kernels);
        store_.request(id, Tier::device);
      }
      store_.release(batch, Tier::ram);
      order = order.subspan(batch.size());
      progress(done, total);
    }
  }
  if (total > 0) store_.drop_spare_ram();
  loaded_ = true;
  return total > 0;
}

void ExpertCache::begin_step(std::span<const ExpertId> chosen) {
  ++clock_;
  for (const ExpertId id : chosen) scores_[id] = chosen_at_[id] = clock_;
}

void ExpertCache::show(spw_routing& routing, spw_expert_advice& advice) {
  routing.device_slots = store_.slot_indices(Tier::device);
  routing.host_slots = store_.slot_indices(Tier::ram);
  routing.expert_count = store_.experts();
  for (const uint64_t slots : store_.plan().device_slots) routing.device_slot_count += slots;
  advice.worth = scores_.data();
}

// Where RAM cannot hold every expert, a second copy goes first: a read costs far more than a trip
// over the link.
void ExpertCache::make_room(SlotPool& pool, Tier tier, size_t count, bool ahead) {
  count = less(count, pool.free_count());
  if (count == 0) return;
  const Tier other = tier == Tier::ram ? Tier::device : Tier::ram;
  const bool copies_first = tier == Tier::ram && pool.size() < store_.experts();
  victims_.clear();
  uint64_t bar = UINT64_MAX;
  for (const ExpertId id : pool.owners()) {
    if (id == SlotPool::none || std::min(scores_[id], highest_score) >= bar) continue;
    const Slot& slot = store_.slot(id, tier);
    const bool twice = store_.holds(id, other);
    if (slot.pinned || (ahead && (chosen_now(id) || !slot.ready()))) continue;
    if (!slot.ready() && twice && store_.slot(id, other).pinned) continue;
    const uint64_t cost = std::min(scores_[id], highest_score) +
                          (chosen_now(id) || !slot.ready() ? 4 * highest_score : 0) +
                          (copies_first && !twice ? 2 * highest_score : 0);
    if (cost >= bar) continue;
    if (victims_.size() == count) {
      std::pop_heap(victims_.begin(), victims_.end());
      victims_.pop_back();
    }
    victims_.emplace_back(cost, id);
    std::push_heap(victims_.begin(), victims_.end());
    if (victims_.size() == count) bar = victims_.front().first;
  }
  for (const auto& victim : victims_) store_.evict(victim.second, tier);
}

void ExpertCache::request(Tier tier, std::span<const ExpertId> ids, bool ahead) {
  if (ids.empty()) return;
  size_t missing = 0;
  size_t unread = 0;
  for (const ExpertId id : ids) {
    if (store_.holds(id, tier)) store_.slot(id, tier).pinned = true;
    missing += store_.holds(id, tier) ? 0 : 1;
    unread += store_.holds(id, tier) || store_.holds(id, Tier::ram) ? 0 : 1;
  }
  make_room(store_.pool(ids[0], tier), tier, missing, ahead);
  if (tier == Tier::device) {
    unread = std::min(unread, store_.pool(ids[0], tier).free_count());
    make_room(store_.pool(ids[0], Tier::ram), Tier::ram, unread, ahead);
  }
  for (const ExpertId id : ids) {
    if (ahead && !store_.holds(id, tier) && !chosen_now(id)) scores_[id] = clock_;
    if (store_.request(id, tier)) store_.slot(id, tier).pinned = true;
  }
}

void ExpertCache::bring(Tier tier, std::span<const ExpertId> ids) { request(tier, ids, false); }

void ExpertCache::wait_for_slots(ExpertId id) {
  for (const Tier tier : {Tier::device, Tier::ram}) {
    make_room(store_.pool(id, tier), tier, 1, false);
    store_.drive().wait_for_cancelled();
    if (store_.pool(id, tier).free_count() > 0) continue;
    fail("reads that have not returned hold the whole cache of experts. Check the drive.");
  }
}

void ExpertCache::bring_ahead(std::span<const ExpertId> ids) {
  std::vector<ExpertId> unpinned;
  for (const ExpertId id : ids) {
    if (!store_.holds(id, Tier::device) || !store_.slot(id, Tier::device).pinned) {
      unpinned.push_back(id);
    }
  }
  request(Tier::device, unpinned, true);
  for (const ExpertId id : unpinned) {
    if (store_.holds(id, Tier::device)) store_.slot(id, Tier::device).pinned = false;
  }
}

}  // namespace spillway
