#include "weights/expert_cache.hpp"

#include <algorithm>

namespace spillway {

namespace {

// Enough for a grouped product to fill a GPU.
constexpr size_t passing_at_once = 16;
constexpr double learning_rate = 0.05;
// Of so many slots in RAM, one may hold a second copy of an expert that has just crossed the link.
// Most of those leave the device again within two layers, and then need no copy down.
constexpr size_t slots_per_second_copy = 512;

}  // namespace

ExpertCache::ExpertCache(WeightStore& store, PrefetchPolicy* policy)
    : store_(store), advisor_(store.experts(), policy) {
  for (Books& books : books_.values)
    books.passing = books.listed = std::vector<bool>(store.experts());
}

bool ExpertCache::exclusive(ExpertId id) const {
  return store_.pool(id, Tier::ram).size() < store_.pool_experts(id);
}

size_t ExpertCache::spare_slots(ExpertId id) const {
  return less(store_.pool(id, Tier::ram).size() + store_.device_slots(id), store_.pool_experts(id));
}

bool ExpertCache::all_fit(ExpertId id) const {
  return store_.pool(id, Tier::ram).size() + store_.device_slots(id) >= store_.pool_experts(id);
}

void ExpertCache::make_way_for(const Plan& plan) {
  begin_step({}, {}, Stay::kept);
  for (size_t index = 0; index < plan.ram_slots.size(); ++index) {
    for (size_t device = 0; device < plan.devices.size(); ++device) {
      make_way_in(store_.expert_pool(index, Tier::device, device), Tier::device,
                  plan.devices[device].slots[index]);
    }
    make_way_in(store_.expert_pool(index, Tier::ram), Tier::ram, plan.ram_slots[index]);
  }
}

void ExpertCache::make_way_in(SlotPool& pool, Tier tier, size_t slots) {
  const size_t going = pool.size() - pool.kept_at(slots);
  while (pool.free_count() < going && evict_spare(pool, tier)) continue;
  find_victims(pool, tier, less(going, pool.free_count()), false);
  // The best first, while RAM still has worse ones to give up.
  for (const auto& victim : std::exchange(books_[tier].victims, {})) evict(victim.second, tier);
}

void ExpertCache::begin_step(const ExpertLayer& layer, std::span<const ExpertId> chosen,
                             Stay stay) {
  layer_ = stay == Stay::passing_layer ? &layer : nullptr;
  stay_ = stay;
  advisor_.begin_step(chosen);
  for (const ExpertId id : chosen) {
    for (const Tier tier : {Tier::device, Tier::ram}) {
      // A read ahead that has failed gets another try, now that it matters.
      if (store_.holds(id, tier) && store_.slot(id, tier).failed()) store_.evict(id, tier);
      if (stay == Stay::kept) books_[tier].passing[id] = false;
    }
    if (exclusive(id)) list_as_spare(id, Tier::ram);
  }
}

bool ExpertCache::in_step(ExpertId id) const {
  return advisor_.chosen_now(id) || (layer_ != nullptr && id - layer_->first < layer_->count);
}

ExpertCache::Spare ExpertCache::spare(ExpertId id, Tier tier) const {
  if (!store_.holds(id, tier)) return Spare::no;
  const bool on_device = store_.holds(id, Tier::device);
  const bool second_copy = tier == Tier::ram && on_device && !books_[Tier::device].passing[id];
  if (!books_[tier].passing[id] && !second_copy) return Spare::no;
  const bool wanted =
      tier == Tier::ram ? !on_device && in_step(id) : layer_ != nullptr && in_step(id);
  const Slot& slot = store_.slot(id, tier);
  return wanted || slot.pinned || !slot.ready() ? Spare::not_yet : Spare::yes;
}

void ExpertCache::list_as_spare(ExpertId id, Tier tier) {
  Books& books = books_[tier];
  if (books.listed[id] || spare(id, tier) == Spare::no) return;
  books.listed[id] = true;
  books.spares.push_back(id);
}

bool ExpertCache::evict_spare(const SlotPool& pool, Tier tier, const Device* copying) {
  Books& books = books_[tier];
  size_t to_keep = stay_ == Stay::kept ? pool.size() / slots_per_second_copy : 0;
  std::optional<ExpertId> last_kept;
  for (size_t i = books.spares.size(); i-- > 0;) {
    const ExpertId id = books.spares[i];
    const Spare state = spare(id, tier);
    if (state == Spare::not_yet || (state == Spare::yes && &store_.pool(id, tier) != &pool))
      continue;
    if (state == Spare::yes && copying != nullptr && store_.slot(id, tier).is_busy_beside(*copying))
      continue;
    if (state == Spare::yes && !books.passing[id] && to_keep > 0) {
      --to_keep;
      last_kept = id;
      continue;
    }
    books.listed[id] = false;
    books.spares.erase(books.spares.begin() + static_cast<ptrdiff_t>(i));
    if (state == Spare::no) continue;
    store_.evict(id, tier);
    return true;
  }
  // None is worth a read that need not be.
  if (!last_kept || !all_fit(*last_kept)) return false;
  store_.evict(*last_kept, tier);
  return true;
}

void ExpertCache::find_victims(SlotPool& pool, Tier tier, size_t count, bool ahead) {
  auto& victims = books_[tier].victims;
  victims.clear();
  const Tier other = tier == Tier::ram ? Tier::device : Tier::ram;
  uint64_t bar = count > 0 ? UINT64_MAX : 0;
  for (const ExpertId id : pool.owners()) {
    if (id == SlotPool::none || advisor_.score(id, tier) >= bar) continue;
    const Slot& slot = store_.slot(id, tier);
    const bool feeds = !slot.ready() && store_.holds(id, other) && store_.slot(id, other).pinned;
    if (slot.pinned || feeds || (ahead && in_step(id))) continue;
    const uint64_t cost =
        advisor_.score(id, tier) + (in_step(id) ? 2 * ExpertAdvisor::highest_score : 0);
    if (cost >= bar) continue;
    if (victims.size() == count) {
      std::pop_heap(victims.begin(), victims.end());
      victims.pop_back();
    }
    victims.emplace_back(cost, id);
    std::push_heap(victims.begin(), victims.end());
    if (victims.size() == count) bar = victims.front().first;
  }
  std::ranges::sort(victims, std::greater());
}

bool ExpertCache::free_slot(SlotPool& pool, Tier tier, size_t count, bool ahead) {
  auto& victims = books_[tier].victims;
  while (pool.free_count() == 0) {
    if (evict_spare(pool, tier)) continue;
    if (victims.empty() || tier == Tier::ram) find_victims(pool, tier, count, ahead);
    if (victims.empty()) return false;
    const ExpertId id = victims.back().second;
    victims.pop_back();
    evict(id, tier);
  }
  return true;
}

void ExpertCache::evict(ExpertId id, Tier tier) {
  SlotPool& ram = store_.pool(id, Tier::ram);
  // A few slots for reads to land in are not worth a copy.
  const bool pays = 16 * ram.size() >= store_.device_slots(id) || all_fit(id);
  if (tier == Tier::device && pays && store_.holds(id, tier) && !books_[tier].passing[id]) {
    // Waiting for another link would stop this one, but costs less than a read that need not be.
    const auto free_a_spare = [&] {
      return evict_spare(ram, Tier::ram, &store_.pool(id, tier).device()) ||
             (all_fit(id) && evict_spare(ram, Tier::ram));
    };
    if (!store_.holds(id, Tier::ram) && ram.free_count() == 0 && !free_a_spare()) {
      find_victims(ram, Tier::ram, 1, true);
      for (const auto& [score, worse] : books_[Tier::ram].victims) {
        if (score < advisor_.score(id, Tier::ram)) store_.evict(worse, Tier::ram);
      }
    }
    if (!store_.holds(id, Tier::ram) && store_.request(id, Tier::ram)) ++copies_down_;
    books_[Tier::ram].passing[id] = false;
  }
  store_.evict(id, tier);
}

bool ExpertCache::read(ExpertId id, Priority priority, bool passing, bool ahead) {
  if (store_.holds(id, Tier::ram)) {
    const Slot& slot = store_.slot(id, Tier::ram);
    if (!slot.ready()) store_.drive().prioritize(slot.read, priority);
    return true;
  }
  if (!free_slot(store_.pool(id, Tier::ram), Tier::ram, 1, ahead)) return false;
  store_.request(id, Tier::ram, priority);
  books_[Tier::ram].passing[id] = passing;
  list_as_spare(id, Tier::ram);
  return true;
}

bool ExpertCache::read_into_spare_slot(ExpertId id, Priority priority) {
  SlotPool& pool = store_.pool(id, Tier::ram);
  return (pool.free_count() > 0 || evict_spare(pool, Tier::ram)) && read(id, priority, false);
}

bool ExpertCache::request(ExpertId id, Tier tier, size_t count, bool ahead) {
  const bool passing = stay_ != Stay::kept;
  const uint64_t earlier_down = copies_down_;
  if (tier == Tier::device && !free_slot(store_.pool(id, tier), tier, count, ahead)) return false;
  if (!read(id, Priority::needed, passing, ahead)) return false;
  if (tier == Tier::ram) return true;
  store_.request(id, tier);
  swap_share_ += learning_rate * (static_cast<double>(copies_down_ - earlier_down) - swap_share_);
  books_[tier].passing[id] = passing || books_[Tier::ram].passing[id];
  list_as_spare(id, Tier::device);
  if (exclusive(id)) list_as_spare(id, Tier::ram);
  return true;
}

void ExpertCache::request_missing(Tier tier, const PerDevice<size_t>& most, bool ahead,
                                  const std::function<void(ExpertId)>& requested) {
  for (size_t device = 0; device < (tier == Tier::device ? store_.devices().size() : 1); ++device) {
    const auto is_its = [&](ExpertId id) {
      return tier == Tier::ram || store_.device_of(id) == device;
    };
    size_t count = std::min<size_t>(most[device], std::ranges::count_if(missing_, is_its));
    books_[tier].victims.clear();
    for (const ExpertId id : missing_) {
      if (!is_its(id)) continue;
      if (count == 0 || !request(id, tier, count--, ahead)) break;
      requested(id);
    }
  }
}

void ExpertCache::bring(Tier tier, std::span<const ExpertId> ids) {
  missing_.clear();
  PerDevice<size_t> rooms;
  rooms.values.fill(stay_ == Stay::passing ? passing_at_once : ids.size());
  for (const ExpertId id : ids) {
    if (!store_.holds(id, tier)) {
      missing_.push_back(id);
      continue;
    }
    store_.slot(id, tier).pinned = true;
    size_t& room = rooms[tier == Tier::device ? store_.device_of(id) : 0];
    room = less(room, books_[tier].passing[id] ? 1 : 0);
  }
  request_missing(tier, rooms, false, [&](ExpertId id) { store_.slot(id, tier).pinned = true; });
}

void ExpertCache::bring_ahead(std::span<const ExpertId> ids) {
  std::vector<ExpertId> spared;
  const auto keep = [&](ExpertId id) {
    if (!std::exchange(store_.slot(id, Tier::device).pinned, true)) spared.push_back(id);
  };
  missing_.clear();
  for (const ExpertId id : ids) store_.holds(id, Tier::device) ? keep(id) : missing_.push_back(id);
  PerDevice<size_t> all;
  all.values.fill(missing_.size());
  request_missing(Tier::device, all, true, [&](ExpertId id) {
    if (!advisor_.chosen_now(id)) advisor_.note_fetch(id, Tier::device);
    keep(id);
  });
  for (const ExpertId id : spared) store_.slot(id, Tier::device).pinned = false;
}

void ExpertCache::wait_for_slots(ExpertId id) {
  store_.drive().wait_for_cancelled();
  for (const Tier tier : {Tier::device, Tier::ram}) {
    books_[tier].victims.clear();
    if (free_slot(store_.pool(id, tier), tier, 1, false)) continue;
    store_.drive().wait_for_cancelled();
    if (store_.pool(id, tier).free_count() > 0) continue;
    fail("reads that have not returned hold the whole cache of experts. Check the drive.");
  }
}

}  // namespace spillway
