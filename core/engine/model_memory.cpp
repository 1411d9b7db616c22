#include "engine/model_memory.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace spillway {

namespace {

// A large workspace is kept this long after its last use, since evicted tiles are read again.
constexpr uint64_t passes_before_shrinking = 4;

std::optional<PrefetchPolicy> make_policy(Runtime& runtime) {
  const Slot& slot = runtime.pipeline().prefetch;
  if (slot.empty()) return std::nullopt;
  return PrefetchPolicy(runtime.plugins().create(slot));
}

}  // namespace

ModelMemory::ModelMemory(Runtime& runtime, const Footprint& footprint, Storage& storage,
                         Allowance allowance)
    : device_(runtime.device()),
      footprint_(footprint),
      allowance_(std::move(allowance)),
      policy_(make_policy(runtime)),
      vectors_(device_, footprint.vector_bytes()),
      workspace_(device_, allowance_.budgets.device_bytes),
      cache_(device_, footprint.kv(), allowance_.limits.pages),
      store_(footprint.tiling().tiles, device_, storage, runtime.pages(),
             allowance_.budgets.device_bytes),
      scheduler_(store_, policy_ ? &*policy_ : nullptr, runtime.timeline()) {}

void ModelMemory::fit(uint64_t workspace_bytes, uint64_t pages) {
  if (vector_addresses_.empty()) upload_vectors();
  workspace_bytes = choose_workspace(workspace_bytes);
  pages = choose_pages(pages);
  if (!arranged_ || workspace_bytes != workspace_.size() || pages != cache_.backed_pages()) {
    rearrange(workspace_bytes, pages);
  }
}

// Both change in steps of about a tile, since each change may cost a new plan.
uint64_t ModelMemory::choose_workspace(uint64_t needed) {
  const uint64_t step = spw::round_up(footprint_.tiling().tile_bytes / 4 + 1, page_bytes);
  needed =
      std::max(needed, std::min(spw::round_up(needed, step), allowance_.limits.workspace_bytes));
  if (needed + 8 * step > workspace_.size()) {
    small_passes_ = small_pass_bytes_ = 0;
    return std::max(needed, workspace_.size());
  }
  small_pass_bytes_ = std::max(small_pass_bytes_, needed);
  // Where no weight is short of room, there is nobody to give it to.
  const bool wanted = store_.plan().streams && ++small_passes_ >= passes_before_shrinking;
  return wanted ? small_pass_bytes_ : workspace_.size();
}

uint64_t ModelMemory::choose_pages(uint64_t needed) const {
  const uint64_t step = std::max<uint64_t>(
      2 * footprint_.tiling().tile_bytes / std::max<uint64_t>(footprint_.kv().page_size(), 1), 1);
  const uint64_t backed = cache_.backed_pages();
  if (needed <= backed && backed < needed + 2 * step + needed / 16) return backed;
  return std::min(spw::round_up(needed, step), cache_.most_pages());
}

Plan ModelMemory::plan_for(const Allowance& allowance, const Demand& demand) {
  return policy_ ? policy_->plan(store_.tiles(), allowance.budgets, demand, allowance.roads)
                 : make_plan(store_.tiles(), allowance.budgets, demand.bytes);
}

void ModelMemory::rearrange(uint64_t workspace_bytes, uint64_t pages) {
  Demand demand = footprint_.demand(workspace_bytes, pages);
  demand.bytes += guest_bytes_;
  Plan plan = plan_for(allowance_, demand);
  if (landlord_ != nullptr) {
    landlord_->host_guest(demand.bytes + plan.device_region + plan.device_ring);
  }

  // Whatever shrinks goes first. If anything fails, the next pass starts over.
  const bool replace = !std::exchange(arranged_, false) || plan != store_.plan();
  device_.finish(SPW_QUEUE_COMPUTE);
  workspace_.resize(std::min(workspace_bytes, workspace_.size()));
  cache_.resize(std::min(pages, cache_.backed_pages()));
  if (replace) {
    scheduler_.stop();
    ++plan_number_;
    store_.replace_plan(std::move(plan));
  }
  workspace_.resize(workspace_bytes);
  cache_.resize(pages);
  arranged_ = true;
}

// The guest's share only grows, so that the two do not trade tiles back and forth.
void ModelMemory::host_guest(uint64_t bytes) {
  if (bytes <= guest_bytes_) return;
  guest_bytes_ = bytes;
  if (plan_number_ > 0) rearrange(workspace_.size(), cache_.backed_pages());
}

void ModelMemory::upload_vectors() {
  std::vector<std::byte> bytes(footprint_.vector_bytes());
  std::vector<float*> addresses;
  uint64_t offset = 0;
  for (const auto& vector : footprint_.model().vectors) {
    std::memcpy(bytes.data() + offset, vector.data(), vector.size() * sizeof(float));
    addresses.push_back(reinterpret_cast<float*>(vectors_.data() + offset));
    offset += spw::round_up(vector.size() * sizeof(float), device_alignment);
  }
  vectors_.resize(bytes.size());
  device_.copy(SPW_QUEUE_COMPUTE,
               make_copy(SPW_COPY_TO_DEVICE, vectors_.data(), bytes.data(), bytes.size()));
  device_.finish(SPW_QUEUE_COMPUTE);
  vector_addresses_ = std::move(addresses);
}

}  // namespace spillway
