#include "tiers/expert_cache.hpp"

#include "base/units.hpp"

namespace spillway {

namespace {

std::vector<uint32_t> layer_indices_of(std::span<const ExpertLayer> layers) {
  std::vector<uint32_t> indices;
  for (uint32_t i = 0; i < layers.size(); ++i) indices.insert(indices.end(), layers[i].count, i);
  return indices;
}

}  // namespace

ExpertCache::ExpertCache(std::span<const ExpertLayer> layers, KernelSet& device, Storage& storage,
                         PageSource pages)
    : layers_(layers),
      pools_(layers),
      layer_indices_(layer_indices_of(layers)),
      memory_(pools_, device, storage, std::move(pages)),
      worth_(layer_indices_.size()),
      tables_{SlotTable(pools_.pools.size(), size()), SlotTable(pools_.pools.size(), size())},
      chosen_at_(size()),
      spared_(size()) {}

ExpertMemory::Parts ExpertCache::parts(Tier tier, ExpertId id) const {
  return memory_.parts(tier, slot(tier, id), layer_of(id), id);
}

void ExpertCache::resize(Tier tier, size_t pool, uint64_t slots) {
  if (slots == table(tier).size(pool)) return;
  memory_.finish();
  table(tier).resize(pool, std::min(slots, table(tier).size(pool)));
  table(tier).resize(pool, memory_.resize(tier, pool, slots));
  table(tier).resize(pool, slots);
}

void ExpertCache::shrink_to(const Plan& plan) {
  for (size_t pool = 0; pool < pools_.pools.size(); ++pool) {
    resize(Tier::device, pool, std::min(plan.device_slots[pool], table(Tier::device).size(pool)));
    resize(Tier::host, pool, plan.host_slots[pool]);
  }
}

void ExpertCache::grow_to(const Plan& plan) {
  for (size_t pool = 0; pool < pools_.pools.size(); ++pool) {
    resize(Tier::device, pool, plan.device_slots[pool]);
  }
}

// Evenly from all layers, since nothing is known of what will be wanted.
std::vector<ExpertId> ExpertCache::loading_order(size_t pool) const {
  std::vector<ExpertId> order;
  const uint64_t on_device = table(Tier::device).size(pool);
  if (loaded_ && on_device < pools_.pools[pool].experts) return order;
  for (ExpertId id = 0; id < size(); ++id) {
    if (pool_of(id) == pool && !holds(Tier::device, id)) order.push_back(id);
  }
  std::ranges::stable_sort(order, {}, [&](ExpertId id) { return id - layer_of(id).first; });
  order.resize(std::min(order.size(), on_device + table(Tier::host).size(pool)));
  return order;
}

uint64_t ExpertCache::unloaded_bytes() const {
  uint64_t bytes = 0;
  for (size_t pool = 0; pool < pools_.pools.size() && !holds_all(Tier::device); ++pool) {
    for (const ExpertId id : loading_order(pool)) bytes += layer_of(id).bytes();
  }
  return bytes;
}

void ExpertCache::load(const std::function<void(uint64_t done)>& progress) {
  uint64_t done = 0;
  for (size_t pool = 0; pool < pools_.pools.size(); ++pool) {
    const std::vector<ExpertId> order = loading_order(pool);
    const size_t on_device = table(Tier::device).size(pool);
    for (size_t first = 0; first < order.size();) {
      auto batch = std::span(order).subspan(first);
      batch = batch.first(std::min(batch.size(), memory_.chunk_slots(pool)));
      batch = batch.first(bring_to_host(batch));
      if (first < on_device)
        bring_to_device(batch.first(std::min(batch.size(), on_device - first)), false);
      first += batch.size();
      for (const ExpertId id : batch) done += layer_of(id).bytes();
      progress(done);
    }
  }
  memory_.finish();
  moved_ = {};
  loaded_ = true;
  // With every expert on the device, the RAM that they came through is given back.
  for (size_t pool = 0; pool < pools_.pools.size() && holds_all(Tier::device); ++pool) {
    const uint64_t slots = table(Tier::host).size(pool);
    resize(Tier::host, pool, 0);
    resize(Tier::host, pool, slots);
  }
}

void ExpertCache::begin_step(std::span<const ExpertId> chosen) {
  ++clock_;
  for (const ExpertId id : chosen) worth_[id] = chosen_at_[id] = clock_;
}

void ExpertCache::show(spw_routing& routing, spw_expert_advice& advice) {
  routing.device_slots = table(Tier::device).slots();
  routing.host_slots = table(Tier::host).slots();
  routing.expert_count = size();
  for (size_t pool = 0; pool < pools_.pools.size(); ++pool) {
    routing.device_slot_count += table(Tier::device).size(pool);
  }
  advice.worth = worth_.data();
}

size_t ExpertCache::make_room(Tier tier, std::span<const ExpertId> ids, bool ahead) {
  const uint32_t pool = pool_of(ids[0]);
  SlotTable& slots = table(tier);
  ids = ids.first(std::min(ids.size(), slots.size(pool)));
  Errand& errand = errands_[static_cast<size_t>(tier)];
  errand.missing.clear();
  for (const ExpertId id : ids) {
    if (!slots.holds(id)) errand.missing.push_back(id);
  }

  // Where RAM cannot hold every expert, a second copy goes first: a read costs far more than a
  // trip over the link. A small cache in RAM is not worth freezing the device's for.
  const size_t in_ram = table(Tier::host).size(pool);
  const bool sole_copies_stay = in_ram < pools_.pools[pool].experts &&
                                (tier == Tier::host || in_ram >= table(Tier::device).size(pool));
  const SlotTable& other = table(tier == Tier::host ? Tier::device : Tier::host);
  const auto cost = [&](ExpertId id) -> std::optional<uint64_t> {
    if (spared_[id] != 0 || (ahead && chosen_now(id))) return std::nullopt;
    return 1 + std::min(worth_[id], most_worth) + (chosen_now(id) ? 4 * most_worth : 0) +
           (sole_copies_stay && !other.holds(id) ? 2 * most_worth : 0);
  };
  for (const ExpertId id : ids) spared_[id] = 1;
  slots.choose(pool, errand.missing.size(), worth_, cost, errand.slots);
  for (const ExpertId id : ids) spared_[id] = 0;
  for (const uint32_t slot : errand.slots) slots.vacate(pool, slot);

  if (errand.slots.size() == errand.missing.size()) return ids.size();
  const size_t count = std::ranges::find(ids, errand.missing[errand.slots.size()]) - ids.begin();
  errand.missing.resize(errand.slots.size());
  return count;
}

size_t ExpertCache::bring_to_host(std::span<const ExpertId> ids) {
  const size_t count = make_room(Tier::host, ids, false);
  const auto& [missing, slots] = errands_[static_cast<size_t>(Tier::host)];
  if (missing.empty()) return count;
  const uint64_t start_ns = now_ns();
  const uint32_t pool = pool_of(ids[0]);
  memory_.begin_reads();
  for (size_t i = 0; i < missing.size(); ++i) {
    memory_.add_read({pool, slots[i]}, layer_of(missing[i]), missing[i]);
  }
  memory_.read_all();
  for (size_t i = 0; i < missing.size(); ++i) {
    table(Tier::host).assign(pool, slots[i], missing[i]);
    moved_.read += layer_of(missing[i]).bytes();
  }
  moved_.read_seconds += seconds_since(start_ns);
  return count;
}

size_t ExpertCache::bring_to_device(std::span<const ExpertId> ids, bool ahead) {
  const size_t count = make_room(Tier::device, ids, ahead);
  const auto& [missing, slots] = errands_[static_cast<size_t>(Tier::device)];
  const uint32_t pool = pool_of(ids[0]);
  for (size_t i = 0; i < missing.size();) {
    for (const size_t end = i + bring_to_host(std::span(missing).subspan(i)); i < end; ++i) {
      const ExpertId id = missing[i];
      memory_.copy({pool, slots[i]}, slot(Tier::host, id), layer_of(id), id);
      table(Tier::device).assign(pool, slots[i], id);
      if (!chosen_now(id)) worth_[id] = clock_;
      moved_.copied += layer_of(id).bytes();
    }
  }
  return count;
}

size_t ExpertCache::bring(Tier tier, std::span<const ExpertId> ids) {
  return tier == Tier::host ? bring_to_host(ids) : bring_to_device(ids, false);
}

size_t ExpertCache::bring_ahead(std::span<const ExpertId> ids) {
  return bring_to_device(ids, true);
}

void ExpertCache::begin_use(std::span<const ExpertId> ids) {
  used_slots_.clear();
  for (const ExpertId id : ids) used_slots_.push_back(slot(Tier::device, id));
  memory_.begin_use(used_slots_);
}

}  // namespace spillway
