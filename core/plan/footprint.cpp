#include "plan/footprint.hpp"

#include <algorithm>
#include <bit>

#include "base/units.hpp"

namespace spillway {

namespace {

PassShape largest_shape(uint64_t tokens, uint64_t context) {
  PassShape shape = chain_shape(tokens, std::min(tokens, most_branches + most_pass_sequences),
                                context + most_branches);
  shape.segments = std::min(tokens, most_pass_sequences);
  shape.table_words =
      std::bit_ceil(shape.segments * shape.table_words + tokens * (most_branches / 32));
  shape.top_k = SPW_MOST_TOP_K;
  return shape;
}

}  // namespace

Footprint::Footprint(const Model& model, std::vector<StepNeeds> steps, const Pipeline& pipeline,
                     WorkspaceBytes workspace_bytes)
    : model_(model),
      steps_(std::move(steps)),
      workspace_bytes_(std::move(workspace_bytes)),
      tiling_(cut_into_tiles(model, steps_, pipeline.tile_bytes)),
      kv_(steps_, pipeline.cache_type) {
  for (const auto& vector : model.vectors) {
    vector_bytes_ += spw::round_up(vector.size() * sizeof(float), device_alignment);
  }
}

Demand Footprint::demand(uint64_t workspace_bytes, const PageCounts& pages) const {
  const uint64_t kv_bytes = kv_.bytes(pages);
  return {fixed_bytes() + workspace_bytes + kv_bytes, kv_bytes, kv_.token_bytes(), workspace_bytes};
}

Budgets Footprint::beside_secondary_workspaces(Budgets budgets, uint64_t workspace_bytes) const {
  for (uint64_t& bytes : budgets.secondary_bytes)
    bytes = less(bytes, fixed_bytes() + workspace_bytes);
  return budgets;
}

PageNeeds Footprint::chain_needs(uint64_t tokens, uint64_t context) const {
  return {kv_.sequence_pages(context, tokens), pages_for(tokens) + 1};
}

// What does not fit is left for the planner to refuse.
KvLayout Footprint::chain_layout(uint64_t tokens, uint64_t context, const Limits& limits) const {
  const PageNeeds needs = chain_needs(tokens, context);
  return lay_out(kv_, needs, limits.cache_bytes, limits.overflow_bytes)
      .value_or(KvLayout{needs.pages});
}

Demand Footprint::chain_demand(uint64_t tokens, uint64_t context, const Limits& limits) const {
  return demand(workspace_bytes(chain_shape(tokens, 1, context)),
                chain_layout(tokens, context, limits).leased());
}

ResidentDraft Footprint::as_draft(const Budgets& main) const {
  const Weights weights = tiling_.weights();
  ResidentDraft draft{
      .budgets = {.device_bytes = main.device_bytes / 2,
                  .ram_bytes = main.ram_bytes / 2,
                  .ram_weights = 0},
      .plan = make_plan(weights, {.device_bytes = UINT64_MAX / 2, .ram_bytes = main.ram_bytes}, 0)};
  draft.device_bytes = draft.plan.main().bytes() + least_device_bytes(weights, draft.budgets);
  draft.ram_bytes = least_ram_bytes(weights, {.ram_ring = draft.plan.ram_ring});
  return draft;
}

Limits Footprint::limits(const Budgets& budgets, uint64_t pass_tokens, uint64_t context,
                         const DraftShare& draft) const {
  const Weights weights = tiling_.weights();
  const uint64_t room = budgets.device_is_cpu
                            ? std::min(budgets.device_bytes,
                                       less(budgets.ram_bytes, least_ram_bytes(weights, budgets)))
                            : budgets.device_bytes;
  const uint64_t fixed = fixed_bytes() + draft.fixed_bytes + least_device_bytes(weights, budgets);

  Limits limits;
  const auto draft_cache = [&](uint64_t length) {
    return draft.kv == nullptr ? 0
                               : draft.kv->bytes(draft.kv->sequence_pages(length, most_branches));
  };
  const auto both_caches = [&](uint64_t length) {
    return kv_.bytes(kv_.sequence_pages(length, limits.pass_tokens)) + draft_cache(length);
  };
  for (uint64_t tokens = pass_tokens; tokens > 0; tokens /= 2) {
    PassShape shape = largest_shape(tokens, context);
    shape.top_k = std::min(shape.top_k, model_.vocabulary());
    limits = {tokens, shape.outputs, shape, workspace_bytes(shape)};
    // All of a pass's tokens are in the window's pages while it runs.
    const uint64_t passing = tokens / SPW_PAGE_SLOTS * kv_.pages[StateKind::windowed].bytes();
    if (limits.workspace_bytes + passing <= room / 4 &&
        fixed + limits.workspace_bytes + both_caches(1) <= room) {
      break;
    }
  }
  // The planner's refusal says how much is needed.
  make_plan(weights, budgets,
            fixed_bytes() + draft.fixed_bytes + limits.workspace_bytes + both_caches(1));
  uint64_t spare = room - fixed - limits.workspace_bytes;
  for (const PageShape& page : kv_.pages.values) {
    if (page.bytes() > 0) spare = std::min(spare, most_pool_pages * page.bytes());
  }
  for (uint64_t step = most_pool_pages / 2 * SPW_PAGE_SLOTS; step >= SPW_PAGE_SLOTS; step /= 2) {
    if (both_caches(limits.context + step) <= spare) limits.context += step;
  }
  limits.draft_cache_bytes = draft_cache(limits.context);
  limits.cache_bytes = spare - limits.draft_cache_bytes;
  limits.resident_context = limits.context;
  return limits;
}

// As on the device, the weights make way for it. An eighth is left to them and to idle state.
Limits Footprint::with_overflow(Limits limits, const Budgets& budgets) const {
  const uint64_t spare =
      less(budgets.ram_bytes, least_ram_bytes(tiling_.weights(), budgets) +
                                  (budgets.device_is_cpu ? budgets.device_bytes : 0));
  const uint64_t ram = spare / 8 * 7;
  for (uint64_t step = most_pool_pages / 2 * SPW_PAGE_SLOTS; step >= SPW_PAGE_SLOTS; step /= 2) {
    const uint64_t length = limits.context + step;
    if (pages_for(length) < most_pool_pages &&
        lay_out(kv_, chain_needs(limits.pass_tokens, length), limits.cache_bytes, ram)) {
      limits.context = length;
      limits.overflow_bytes = ram;
    }
  }
  return limits;
}

}  // namespace spillway
