#include "weights/expert_loader.hpp"

#include <algorithm>
#include <map>

namespace spillway {

bool ExpertLoader::load(const Progress& progress) {
  if (loaded_ && store_.plan().caches_experts()) return false;
  std::map<const SlotPool*, std::vector<ExpertId>> now;
  std::map<const SlotPool*, size_t> ranks;
  uint64_t total = 0;
  background_.clear();
  for (const ExpertId id : cache_.advisor().ranking(store_.weights().experts)) {
    const SlotPool& ram = store_.pool(id, Tier::ram);
    const size_t rank = ranks[&ram]++;
    if (store_.holds(id, Tier::device)) continue;
    if (rank < store_.device_slots(id) || !cache_.exclusive(id)) {
      now[&ram].push_back(id);
      total += store_.layer_of(id).bytes();
    } else if (rank < store_.device_slots(id) + ram.size()) {
      background_.push_back(id);
    }
  }
  uint64_t done = 0;
  for (const auto& entry : now) {
    load_now(entry.second,
             [&](ExpertId id) { progress(done += store_.layer_of(id).bytes(), total); });
  }
  if (total > 0) store_.drop_spare_ram();
  std::erase_if(background_, [&](ExpertId id) {
    if (!cache_.read_into_spare_slot(id, Priority::background)) return true;
    store_.block_of(id).filling = unpinned_blocks_ = true;
    return false;
  });
  loaded_ = true;
  return total > 0;
}

// A block at a time, since one that has been filled is quick to pin.
void ExpertLoader::load_now(std::span<const ExpertId> ids,
                            const std::function<void(ExpertId)>& loaded) {
  SlotPool& ram = store_.pool(ids[0], Tier::ram);
  while (!ids.empty()) {
    auto batch = ids.first(std::min({ids.size(), ram.block_slots(), ram.size()}));
    cache_.begin_step({}, {}, ExpertCache::Stay::kept);
    cache_.bring(Tier::ram, batch);
    const auto unheld = [&](ExpertId id) { return !store_.holds(id, Tier::ram); };
    batch = {batch.begin(), std::ranges::find_if(batch, unheld)};
    if (batch.empty()) {
      cache_.wait_for_slots(ids[0]);
      continue;
    }
    store_.pin(batch, Tier::ram);
    for (const ExpertId id : batch) {
      store_.block_of(id).pin_once(store_.devices());
      bring_to_free_slot(id);
      loaded(id);
    }
    store_.release(batch, Tier::ram);
    ids = ids.subspan(batch.size());
  }
}

void ExpertLoader::bring_to_free_slot(ExpertId id) {
  for (size_t device = 0; device < store_.devices().size(); ++device) {
    if (store_.device_slots(id, device) == 0) continue;
    store_.aim(id, device);
    if (store_.pool(id, Tier::device).free_count() == 0) continue;
    cache_.bring(Tier::device, {&id, 1});
    store_.slot(id, Tier::device).pinned = false;
    return;
  }
}

void ExpertLoader::go_on() {
  std::erase_if(background_, [&](ExpertId id) {
    if (store_.holds(id, Tier::device)) return true;
    if (store_.holds(id, Tier::ram)) return store_.slot(id, Tier::ram).ready();
    return store_.pool(id, Tier::ram).free_count() == 0 ||
           !cache_.read_into_spare_slot(id, Priority::background);
  });
  // Each takes some milliseconds.
  pin_filled_blocks(2);
}

void ExpertLoader::finish() {
  go_on();
  for (const ExpertId id : background_) cache_.read(id, Priority::needed, false);
  for (const ExpertId id : std::exchange(background_, {})) {
    store_.pin({&id, 1}, Tier::ram);
    store_.release({&id, 1}, Tier::ram);
  }
  pin_filled_blocks(SIZE_MAX);
}

void ExpertLoader::pin_filled_blocks(size_t most) {
  if (!std::exchange(unpinned_blocks_, false)) return;
  for (size_t index = 0; index < store_.expert_pools().pools.size(); ++index) {
    SlotPool& pool = store_.expert_pool(index, Tier::ram);
    for (size_t first = 0; first < pool.size(); first += pool.block_slots()) {
      ReadBuffer& block = *pool.block(first);
      bool filled = block.filling && most > 0;
      for (size_t i = first; filled && i < std::min(first + pool.block_slots(), pool.size()); ++i) {
        filled = pool[i].ready();
      }
      if (filled) {
        --most;
        block.filling = false;
        block.pin_once(store_.devices());
      }
      unpinned_blocks_ = unpinned_blocks_ || block.filling;
    }
  }
}

}  // namespace spillway
