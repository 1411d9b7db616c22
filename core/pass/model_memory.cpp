#include "pass/model_memory.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "plan/state_room.hpp"

namespace spillway {

namespace {

// A large workspace is kept this long after its last use, since evicted tiles are read again.
constexpr uint64_t passes_before_shrinking = 4;
constexpr uint64_t usual_conversation_tokens = 32768;

std::optional<PrefetchPolicy> make_policy(Runtime& runtime) {
  const PluginChoice& choice = runtime.pipeline().prefetch;
  if (choice.empty()) return std::nullopt;
  return PrefetchPolicy(runtime.plugins().create(choice));
}

}  // namespace

ModelMemory::ModelMemory(Runtime& runtime, const Footprint& footprint, DriveQueue& drive,
                         Allowance allowance)
    : runtime_(runtime),
      devices_(allowance.role == Allowance::Role::main
                   ? runtime.devices()
                   : runtime.devices().subspan(allowance.device, 1)),
      footprint_(footprint),
      allowance_(std::move(allowance)),
      costs_(footprint.tiling().weights(), allowance_.bandwidths, runtime.cpu_share()),
      policy_(make_policy(runtime)),
      cache_(device(), footprint.kv(),
             {allowance_.limits.cache_bytes, runtime.pages(),
              runtime.options().cache_directory.has_value()}),
      store_(footprint.tiling().weights(), devices_, drive, runtime.pages(), available_bytes()),
      experts_(store_, policy()),
      stream_(store_, policy()) {
  costs_.secondary_share = runtime.pipeline().secondary_share;
  for (Device* each : devices_) {
    buffers_.emplace_back(
        *each, footprint,
        2 * allowance_.limits.workspace_bytes + allowance_.budgets.device_bytes / 8);
    if (allowance_.role != Allowance::Role::main) continue;
    each->budget.make_way = [this] {
      if (plan_number_ > 0) arrange(workspace_size(), cache_.layout());
    };
  }
}

ModelMemory::~ModelMemory() {
  if (allowance_.role != Allowance::Role::main) return;
  for (Device* each : devices_) each->budget.make_way = nullptr;
}

void ModelMemory::fit(uint64_t workspace_bytes, uint64_t chunk_bytes, const PageNeeds& needs,
                      bool new_shape) {
  const std::vector<uint64_t>& secondary = allowance_.budgets.secondary_bytes;
  const bool squeezed = available_bytes() < std::reduce(secondary.begin(), secondary.end(),
                                                        allowance_.budgets.device_bytes);
  if (new_shape || (squeezed && ++passes_ % 64 == 0)) {
    for (Device* each : devices_) each->budget.follow_free_memory();
  }
  chunk_bytes_ = chunk_bytes;
  const uint64_t needed = workspace_bytes;
  workspace_bytes = choose_workspace(needed);
  KvLayout layout = choose_layout(needs);
  // A span's workspace takes of the KV cache's room, and then neither may keep any to spare.
  const Limits& limits = allowance_.limits;
  const KvShape& kv = footprint_.kv();
  if (less(workspace_bytes, limits.workspace_bytes) >
      less(limits.cache_bytes, kv.bytes(layout.leased()))) {
    workspace_bytes = std::max(needed, limits.workspace_bytes);
    if (kv.bytes(needs.pages) <= limits.cache_bytes) layout = {needs.pages};
  }
  if (arranged_for_ != available_bytes() ||
      (devices_.size() > 1 && arranged_secondary_bytes_ < chunk_bytes) ||
      workspace_bytes != workspace_size() || layout != cache_.layout() ||
      arranged_state_ram_ != state_ram_ || arranged_draft_bytes_ > draft_bytes()) {
    arrange(workspace_bytes, layout);
  }
}

// The plan already counts on the RAM that idle state will give up before the next pass.
void ModelMemory::back_pages(const PageCounts& needed) {
  if (cache_.layout().holds(needed)) return;
  const KvLayout layout = choose_layout({needed});
  if (state_ram_ > 0) {
    state_ram_ = std::min(
        state_ram_, less(state_ram_room(footprint_.kv().bytes(needed)), overflow_bytes(layout)));
  }
  arrange(std::min(workspace_size(), allowance_.limits.workspace_bytes), layout);
}

CostModel ModelMemory::costs_with_drive() const {
  CostModel costs = costs_;
  if (costs.bandwidths.drive == 0) costs.bandwidths.drive = usual_drive_bandwidth;
  return costs;
}

ModelMemory::StateRoom ModelMemory::weigh_state_room(uint64_t demand) const {
  const Pipeline& pipeline = runtime_.pipeline();
  const Weights weights = footprint_.tiling().weights();
  const Budgets budgets = budgets_beside(allowance_.limits.workspace_bytes);
  // `set_state_ram` rounds up by a sixteenth.
  const auto unrounded = [](uint64_t bytes) { return bytes / 8 * 7; };
  const uint64_t most = unrounded(most_spare_ram(weights, budgets, demand));
  if (pipeline.ram_state || pipeline.ram_memory.empty() || most == 0) {
    return {.usual = pipeline.ram_state.value_or(0), .most = most};
  }
  // Without a cap, what is spare is the whole machine's.
  const uint64_t spare = spare_ram(weights, budgets, demand) / (pipeline.ram ? 1 : 2);
  if (!runtime_.options().conversations_return) return {.usual = unrounded(spare), .most = most};
  const KvShape& kv = footprint_.kv();
  const uint64_t tokens = std::min(usual_conversation_tokens, allowance_.limits.resident_context);
  const uint64_t span = weights.experts.empty() ? allowance_.limits.pass_tokens : tokens;
  const uint64_t worth =
      ram_worth_keeping(weights, budgets, demand, costs_with_drive(),
                        {tokens, kv.bytes(kv.sequence_pages(tokens, 1)), std::min(span, tokens)});
  return {.usual = unrounded(std::max(spare, worth)), .most = most};
}

uint64_t ModelMemory::state_ram_room(uint64_t kv_bytes, uint64_t least) {
  const Limits& limits = allowance_.limits;
  const Budgets& budgets = allowance_.budgets;
  // In steps, since each takes several plans to weigh.
  kv_bytes = spw::round_up(kv_bytes + kv_bytes / 16, budgets.device_bytes / 128 + 1);
  const uint64_t demand = std::min(
      footprint_.demand(limits.workspace_bytes, {}).bytes + device().budget.draft_bytes() +
          std::min(kv_bytes, limits.cache_bytes),
      less(budgets.device_bytes, least_device_bytes(footprint_.tiling().weights(), budgets)));
  const uint64_t everywhere = demand + draft_bytes() - device().budget.draft_bytes();
  const std::pair key(everywhere, available_bytes());
  if (!state_rooms_.contains(key)) state_rooms_[key] = weigh_state_room(demand);
  const StateRoom& room = state_rooms_[key];
  return std::min(std::max(room.usual, least), room.most);
}

// In steps, since each change may cost a new plan.
void ModelMemory::set_state_ram(uint64_t bytes) {
  const bool grows = bytes > state_ram_;
  if (grows || bytes < state_ram_ - state_ram_ / 8) state_ram_ = bytes + bytes / 16;
  if (grows && plan_number_ > 0) arrange(workspace_size(), cache_.layout());
}

// Another program may have taken memory since the budgets were set, so the plan may have to shrink.
void ModelMemory::arrange(uint64_t workspace_bytes, const KvLayout& layout) {
  DeviceBudget& budget = device().budget;
  std::string shortage;
  for (PerDevice<uint64_t> wanted;;) {
    try {
      if (!shortage.empty() && allowance_.role == Allowance::Role::draft) budget.make_way();
      return try_to_arrange(workspace_bytes, layout, wanted);
    } catch (const Failure& failure) {
      size_t full = devices_.size() - 1;
      while (full > 0 && !devices_[full]->budget.refused()) --full;
      DeviceBudget& short_of = devices_[full]->budget;
      if (failure.status() == SPW_NO_MEMORY && short_of.ceiling() > 0) {
        shortage = failure.what();
        short_of.lower_ceiling(allowance_.role == Allowance::Role::draft ? budget.leased()
                                                                         : wanted[full]);
        continue;
      }
      if (!is_refusal(failure) || budget.ceiling() == UINT64_MAX) throw;
      budget.forget_ceiling();
      if (shortage.empty()) continue;
      fail(
          "memory that was free at the start is gone ({}), and the rest is too little. Stop the "
          "program that took it, or leave it room with --vram or --ram.",
          shortage);
    }
  }
}

// Both change in steps of about a tile, since each change may cost a new plan.
uint64_t ModelMemory::choose_workspace(uint64_t needed) {
  const uint64_t step = spw::round_up(footprint_.tiling().tile_bytes / 4 + 1, page_bytes);
  needed =
      std::max(needed, std::min(spw::round_up(needed, step), allowance_.limits.workspace_bytes));
  if (needed + 8 * step > workspace_size()) {
    small_passes_ = small_pass_bytes_ = 0;
    return std::max(needed, workspace_size());
  }
  small_pass_bytes_ = std::max(small_pass_bytes_, needed);
  // Where no weight is short of room, there is nobody to give it to.
  const bool wanted = store_.plan().spills() && ++small_passes_ >= passes_before_shrinking;
  return wanted ? small_pass_bytes_ : workspace_size();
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

// In steps here too, where there is room for that.
KvLayout ModelMemory::choose_layout(const PageNeeds& needs) const {
  const KvShape& kv = footprint_.kv();
  const Limits& limits = allowance_.limits;
  if (kv.bytes(needs.pages) <= limits.cache_bytes) return {choose_pages(needs.pages)};
  PageNeeds roomy = needs;
  for (const StateKind kind : {StateKind::windowed, StateKind::recurrent}) {
    roomy.pages[kind] =
        std::clamp(cache_.pool(kind).backed(), needs.pages[kind], needs.pages[kind] + 2);
  }
  auto layout = lay_out(kv, roomy, limits.cache_bytes, limits.overflow_bytes,
                        cache_.pool(StateKind::full).overflow().block_places());
  if (!layout) layout = lay_out(kv, needs, limits.cache_bytes, limits.overflow_bytes);
  if (!layout) fail("a KV cache of {} does not fit.", binary_size(kv.bytes(needs.pages)));
  return *layout;
}

uint64_t ModelMemory::overflow_bytes(const KvLayout& layout) const {
  return cache_.pool(StateKind::full).overflow().bytes_for(layout.ram);
}

Plan ModelMemory::plan_for(const Weights& weights, const Budgets& budgets,
                           const Bandwidths& bandwidths, const Demand& demand) {
  return policy_ ? policy_->plan(weights, budgets, demand, bandwidths)
                 : make_plan(weights, budgets, demand.bytes);
}

bool ModelMemory::prepare_drive(const Plan& plan) {
  if (!plan.reads || costs_.bandwidths.drive > 0 || allowance_.role != Allowance::Role::main) {
    return false;
  }
  stream_.stop();
  const PluginChoice& streaming = runtime_.pipeline().streaming_storage;
  if (!streaming.empty()) store_.drive().switch_to(runtime_.plugins().create(streaming));
  costs_.bandwidths.drive = survey_drive(store_.drive(), store_.weights(), plan);
  return true;
}

uint64_t ModelMemory::secondary_workspace(uint64_t workspace_bytes) const {
  return std::min(workspace_bytes, std::max(allowance_.limits.workspace_bytes, chunk_bytes_));
}

uint64_t ModelMemory::available_bytes() const {
  const Budgets& budgets = allowance_.budgets;
  uint64_t bytes = std::min(budgets.device_bytes, device().budget.ceiling());
  for (size_t index = 1; index < devices_.size(); ++index) {
    bytes += std::min(budgets.secondary_bytes[index - 1], devices_[index]->budget.ceiling());
  }
  return bytes;
}

uint64_t ModelMemory::draft_bytes() const {
  uint64_t bytes = 0;
  for (const Device* each : devices_) bytes += each->budget.draft_bytes();
  return bytes;
}

Budgets ModelMemory::budgets_beside(uint64_t workspace_bytes) const {
  Budgets budgets = allowance_.budgets;
  for (size_t index = 1; index < devices_.size(); ++index) {
    const DeviceBudget& budget = devices_[index]->budget;
    uint64_t& bytes = budgets.secondary_bytes[index - 1];
    bytes = less(std::min(bytes, budget.ceiling()), budget.draft_bytes());
  }
  return footprint_.beside_secondary_workspaces(budgets, secondary_workspace(workspace_bytes));
}

void ModelMemory::try_to_arrange(uint64_t workspace_bytes, const KvLayout& layout,
                                 PerDevice<uint64_t>& wanted) {
  DeviceBudget& budget = device().budget;
  const bool is_draft = allowance_.role == Allowance::Role::draft;
  Budgets budgets = budgets_beside(workspace_bytes);
  budgets.device_bytes = std::min(budgets.device_bytes, budget.ceiling());
  Demand demand = footprint_.demand(workspace_bytes, layout.leased());
  const uint64_t span_bytes = less(workspace_bytes, allowance_.limits.workspace_bytes);
  const bool is_short =
      budgets.device_bytes < allowance_.budgets.device_bytes ||
      demand.kv_bytes + span_bytes + budget.draft_bytes() > allowance_.limits.cache_bytes;
  if (!is_draft && is_short && budget.dismiss_draft) budget.dismiss_draft();
  if (!is_draft) arranged_draft_bytes_ = draft_bytes();
  demand.bytes += is_draft ? 0 : budget.draft_bytes();
  budgets.ram_bytes -= std::min(state_ram_ + overflow_bytes(layout),
                                most_spare_ram(store_.weights(), budgets, demand.bytes));
  Plan plan = plan_for(store_.weights(), budgets, costs_.bandwidths, demand);
  // Whatever shrinks goes first. If anything fails, the next pass starts over.
  bool replace = !std::exchange(arranged_for_, std::nullopt) || plan != store_.plan();
  if (prepare_drive(plan)) {
    plan = plan_for(store_.weights(), budgets, costs_.bandwidths, demand);
    replace = true;
  }
  PerDevice<uint64_t> workspaces{{workspace_bytes}};
  wanted[0] = demand.bytes + plan.main().bytes();
  for (size_t index = 1; index < devices_.size(); ++index) {
    const uint64_t weights = plan.devices[index].bytes();
    workspaces[index] = weights > 0 ? secondary_workspace(workspace_bytes) : 0;
    wanted[index] = footprint_.fixed_bytes() + workspaces[index] + weights +
                    devices_[index]->budget.draft_bytes();
    if (weights > 0 && !relay_) {
      pin_for_all(relay_.emplace(allowance_.relay_bytes, runtime_.pages()), devices_);
    }
  }
  if (is_draft) budget.claim_for_draft(wanted[0]);

  for (size_t index = 0; index < devices_.size(); ++index) {
    devices_[index]->kernels.finish(SPW_QUEUE_COMPUTE);
    buffers_[index].shrink_workspace_to(workspaces[index]);
  }
  const PageCounts leased = cache_.layout().leased();
  for (const StateKind kind : all_state_kinds) {
    if (layout.leased()[kind] < leased[kind]) cache_.resize(kind, layout);
  }
  if (replace) {
    stream_.stop();
    ++plan_number_;
    experts_.make_way_for(plan);
    store_.replace_plan(std::move(plan));
  }
  for (size_t index = 0; index < devices_.size(); ++index) {
    buffers_[index].resize_workspace(workspaces[index]);
  }
  for (const StateKind kind : all_state_kinds) cache_.resize(kind, layout);
  arranged_for_ = available_bytes();
  arranged_secondary_bytes_ = secondary_workspace(workspace_bytes);
  arranged_state_ram_ = state_ram_;
}

}  // namespace spillway
