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
  return {fixed_bytes() + workspace_bytes + kv_bytes, kv_bytes, kv_.token_bytes()};
}

Demand Footprint::chain_demand(uint64_t tokens, uint64_t context) const {
  return demand(workspace_bytes(chain_shape(tokens, 1, context)),
                kv_.sequence_pages(context, tokens));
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
  return limits;
}

}  // namespace spillway
