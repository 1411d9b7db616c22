#include "engine/model_memory.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace spillway {

namespace {

// A large workspace is kept this long after its last use, since evicted tiles are read again.
constexpr uint64_t passes_before_shrinking = 4;

std::optional<PrefetchPolicy> make_policy(Runtime& runtime) {
  const PluginChoice& choice = runtime.pipeline().prefetch;
  if (choice.empty()) return std::nullopt;
  return PrefetchPolicy(runtime.plugins().create(choice));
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
      cache_(device_, footprint.kv(), allowance_.limits.cache_bytes),
      store_(footprint.tiling().tiles, device_, storage, runtime.pages(),
             allowance_.budgets.device_bytes),
      experts_(footprint.tiling().experts, device_, storage, runtime.pages()),
      scheduler_(store_, policy(), runtime.timeline()) {}

void ModelMemory::fit(uint64_t workspace_bytes, const PageCounts& needed) {
  if (vector_addresses_.empty()) upload_vectors();
  workspace_bytes = choose_workspace(workspace_bytes);
  const PageCounts pages = choose_pages(needed);
  if (arranged_ && workspace_bytes == workspace_.size() && pages == cache_.backed()) return;
  try {
    rearrange(workspace_bytes, pages);
  } catch (const Failure& failure) {
    if (failure.status() != SPW_NO_MEMORY) throw;
    fail(
        "memory that was free at the start is gone ({}). Stop the program that took it, or leave "
        "it room with --vram or --ram.",
        failure.what());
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
  const bool wanted = store_.plan().spills() && ++small_passes_ >= passes_before_shrinking;
  return wanted ? small_pass_bytes_ : workspace_.size();
}

PageCounts ModelMemory::choose_pages(const PageCounts& needed) const {
  const KvShape& kv = footprint_.kv();
  PageCounts pages = needed;
  for (const StateKind kind : all_state_kinds) {
    if (!kv.has(kind)) continue;
    const uint64_t size = kv.pages[kind].bytes();
    const uint64_t step = std::max<uint64_t>(2 * footprint_.tiling().tile_bytes / size, 1);
    const uint64_t backed = cache_.pool(kind).backed();
    // A window lets go of a page as often as it takes one, and so does a checkpoint of a state.
    const uint64_t slack = 2 * step + needed[kind] / 16 + (kind == StateKind::full ? 0 : 1);
    const bool stays = needed[kind] <= backed && backed < needed[kind] + slack;
    const uint64_t most = needed[kind] + (allowance_.limits.cache_bytes - kv.bytes(pages)) / size;
    pages[kind] = std::min(stays ? backed : spw::round_up(needed[kind], step), most);
  }
  return pages;
}

Plan ModelMemory::plan_for(const Allowance& allowance, const Demand& demand) {
  return policy_ ? policy_->plan(footprint_.tiling().weights(), allowance.budgets, demand,
                                 allowance.roads)
                 : make_plan(footprint_.tiling().weights(), allowance.budgets, demand.bytes);
}

void ModelMemory::rearrange(uint64_t workspace_bytes, const PageCounts& pages) {
  Demand demand = footprint_.demand(workspace_bytes, pages);
  demand.bytes += guest_bytes_;
  Plan plan = plan_for(allowance_, demand);
  if (landlord_ != nullptr) {
    landlord_->host_guest(demand.bytes + plan.device_bytes());
  }

  // Whatever shrinks goes first. If anything fails, the next pass starts over.
  const bool replace = !std::exchange(arranged_, false) || plan != store_.plan();
  device_.finish(SPW_QUEUE_COMPUTE);
  workspace_.resize(std::min(workspace_bytes, workspace_.size()));
  for (const StateKind kind : all_state_kinds) {
    cache_.pool(kind).resize(std::min(pages[kind], cache_.pool(kind).backed()));
  }
  if (replace) {
    scheduler_.stop();
    ++plan_number_;
    experts_.shrink_to(plan);
    store_.replace_plan(std::move(plan));
    experts_.grow_to(store_.plan());
  }
  workspace_.resize(workspace_bytes);
  for (const StateKind kind : all_state_kinds) cache_.pool(kind).resize(pages[kind]);
  arranged_ = true;
}

// The guest's share only grows, so that the two do not trade tiles back and forth.
void ModelMemory::host_guest(uint64_t bytes) {
  if (bytes <= guest_bytes_) return;
  guest_bytes_ = bytes;
  if (plan_number_ > 0) rearrange(workspace_.size(), cache_.backed());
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
