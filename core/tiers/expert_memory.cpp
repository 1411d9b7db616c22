#include "tiers/expert_memory.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "base/units.hpp"

namespace spillway {

namespace {

constexpr uint64_t chunk_bytes = 256 * MiB;

}  // namespace

ExpertMemory::Pool::Pool(KernelSet& device, const ExpertPool& size)
    : slot_bytes(size.slot_bytes),
      chunk_slots(std::max<uint64_t>(chunk_bytes / size.slot_bytes[Tier::host], 1)),
      region(device, size.experts * size.slot_bytes[Tier::device] + device_alignment) {}

ExpertMemory::ExpertMemory(const ExpertPools& pools, KernelSet& device, Storage& storage,
                           PageSource pages)
    : device_(device),
      storage_(storage),
      page_source_(std::move(pages)),
      copies_(device, SPW_QUEUE_COPY),
      uses_(device, SPW_QUEUE_COMPUTE) {
  for (const ExpertPool& pool : pools.pools) pools_.emplace_back(device, pool);
}

ExpertMemory::~ExpertMemory() {
  try {
    finish();
  } catch (const Failure& failure) {
    debug("the device failed while experts were being copied: {}", failure.what());
  }
}

void ExpertMemory::finish() {
  if (pools_.empty()) return;
  copies_.wait(copies_.add());
  uses_.wait(uses_.add());
}

uint64_t ExpertMemory::resize(Tier tier, size_t pool_index, uint64_t slots) {
  Pool& pool = pools_[pool_index];
  if (tier == Tier::device) {
    pool.region.resize(slots * pool.slot_bytes[tier] + device_alignment);
    pool.device_slots.resize(slots);
    return slots;
  }
  const uint64_t whole_chunks = std::min(slots, pool.last_copies.size()) / pool.chunk_slots;
  pool.chunks.resize(whole_chunks);
  pool.chunks.resize(spw::divide_up(slots, pool.chunk_slots));
  pool.last_copies.resize(slots);
  return whole_chunks * pool.chunk_slots;
}

std::byte* ExpertMemory::address(Tier tier, Slot slot) const {
  const Pool& pool = pools_[slot.pool];
  if (tier == Tier::device) return pool.region.data() + slot.index * pool.slot_bytes[tier];
  return pool.chunks[slot.index / pool.chunk_slots]->pages.data() +
         slot.index % pool.chunk_slots * pool.slot_bytes[tier];
}

// Where reads need no widening, an expert lies in RAM as on the device, and moves in one copy.
uint64_t ExpertMemory::landing_offset(const ExpertLayer& layer, size_t part) const {
  const bool exact = std::ranges::all_of(layer.extents, [&](const Extent& extent) {
    return storage_.shard(extent.shard).alignment == 1;
  });
  return layer.slot_offset(exact ? Tier::device : Tier::host, part);
}

ExpertMemory::Parts ExpertMemory::parts(Tier tier, Slot slot, const ExpertLayer& layer,
                                        ExpertId id) const {
  Parts result{};
  for (size_t part = 0; part < result.size(); ++part) {
    const Extent extent = layer.extent(id, part);
    result[part] =
        address(tier, slot) + (tier == Tier::device ? layer.slot_offset(tier, part)
                                                    : landing_offset(layer, part) + extent.offset -
                                                          storage_.aligned(extent).offset);
  }
  return result;
}

void ExpertMemory::begin_reads() {
  reads_.clear();
  landings_.clear();
  landing_chunks_.clear();
}

void ExpertMemory::add_read(Slot to, const ExpertLayer& layer, ExpertId id) {
  Pool& pool = pools_[to.pool];
  auto& chunk = pool.chunks[to.index / pool.chunk_slots];
  if (!chunk) {
    const uint64_t first = to.index / pool.chunk_slots * pool.chunk_slots;
    const uint64_t slots = std::min(pool.chunk_slots, pool.last_copies.size() - first);
    chunk = std::make_unique<Chunk>(slots * pool.slot_bytes[Tier::host], page_source_, storage_);
  }
  copies_.wait(pool.last_copies[to.index]);
  landing_chunks_.push_back(chunk.get());
  for (size_t part = 0; part < layer.extents.size(); ++part) {
    reads_.push_back(storage_.aligned(layer.extent(id, part)));
    landings_.push_back(address(Tier::host, to) + landing_offset(layer, part));
  }
}

void ExpertMemory::read_all() {
  storage_.read_in_place(reads_, landings_);
  for (Chunk* chunk : landing_chunks_) {
    if (!std::exchange(chunk->pinned, true)) pin_or_warn(chunk->pages, device_);
  }
}

void ExpertMemory::copy(Slot to, Slot from, const ExpertLayer& layer, ExpertId id) {
  DeviceSlot& slot = pools_[to.pool].device_slots[to.index];
  uses_.await_in(SPW_QUEUE_COPY, slot.used);
  const Parts sources = parts(Tier::host, from, layer, id);
  const Parts targets = parts(Tier::device, to, layer, id);
  for (size_t first = 0, last = 0; first < sources.size(); first = ++last) {
    while (last + 1 < sources.size() &&
           sources[last + 1] - sources[first] == targets[last + 1] - targets[first]) {
      ++last;
    }
    device_.copy(
        SPW_QUEUE_COPY,
        make_copy(SPW_COPY_TO_DEVICE, const_cast<std::byte*>(targets[first]), sources[first],
                  sources[last] - sources[first] + layer.extents[last].bytes));
  }
  slot.filled = pools_[from.pool].last_copies[from.index] = copies_.add();
}

void ExpertMemory::begin_use(std::span<const Slot> slots) {
  uint64_t mark = 0;
  for (const Slot slot : slots) {
    mark = std::max(mark, pools_[slot.pool].device_slots[slot.index].filled);
  }
  copies_.await_in(SPW_QUEUE_COMPUTE, mark);
}

void ExpertMemory::end_use(std::span<const Slot> slots) {
  const uint64_t mark = uses_.add();
  for (const Slot slot : slots) pools_[slot.pool].device_slots[slot.index].used = mark;
}

}  // namespace spillway
