#include "engine/footprint.hpp"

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

Footprint::Footprint(const Model& model, const KernelSet& kernels, const Pipeline& pipeline)
    : model_(model),
      kernels_(kernels),
      tiling_(cut_into_tiles(model, pipeline.tile_bytes)),
      kv_(model, pipeline.cache_type) {
  for (const auto& vector : model.vectors) {
    vector_bytes_ += spw::round_up(vector.size() * sizeof(float), device_alignment);
  }
  const PassShape shape = chain_shape(2, 1, 2);
  visit_all({model, shape, Workspace(model, kernels, shape)},
            [&](const spw_operation& operation) { kernels.check(operation); });
}

void Footprint::visit_projections(const OperationWriter& writer, const Visit& visit) const {
  const auto visit_step = [&](const Linear& linear) {
    visit(writer.input(linear).view());
    for (const TileUse& use : tile_uses(model_, tiling_, linear)) {
      // The first tile of a tensor is its largest.
      if (use.first_row == 0) visit(writer.project(linear, use, nullptr).view());
    }
  };
  model_.for_each_step([&](const Step& step) {
    if (const Linear* linear = linear_of(step)) visit_step(*linear);
    const auto* experts = std::get_if<Experts>(&step);
    if (experts != nullptr) visit(writer.compute_experts(*experts, nullptr).view());
  });
  if (writer.shape.outputs > 0) visit_step(model_.output);
}

void Footprint::visit_all(const OperationWriter& writer, const Visit& visit) const {
  visit_projections(writer, visit);
  const auto pages = [&](StateKind kind, uint64_t columns, int32_t type) {
    return spw_operand{nullptr, most_pool_pages, columns, kv_.pages[kind].bytes(), type};
  };
  model_.for_each_step([&](const Step& step) {
    if (const auto* embed = std::get_if<Embed>(&step)) {
      visit(writer.embed(*embed).view());
    } else if (const auto* blend = std::get_if<Blend>(&step)) {
      visit(writer.blend(*blend).view());
    } else if (const auto* attention = std::get_if<Attention>(&step)) {
      visit(writer.attend(*attention, pages(state_kind(*attention), SPW_PAGE_SLOTS, kv_.type))
                .view());
    } else if (const auto* net = std::get_if<DeltaNet>(&step)) {
      visit(writer.recur(*net, pages(StateKind::recurrent, net->state_floats(), SPW_TYPE_F32))
                .view());
    } else if (const auto* experts = std::get_if<Experts>(&step)) {
      visit(writer.route(*experts, false).view());
      visit(writer.mix(*experts).view());
    }
  });
  if (writer.shape.outputs > 0 && model_.logit_cap != 0) visit(writer.cap_logits().view());
  if (writer.shape.outputs > 0) visit(writer.select().view());
  if (writer.shape.outputs > 0 && writer.shape.top_k > 0) visit(writer.top_k().view());
}

uint64_t Footprint::workspace_bytes(const PassShape& shape) const {
  const OperationWriter writer{model_, shape, Workspace(model_, kernels_, shape)};
  uint64_t scratch = 0;
  visit_all(writer, [&](const spw_operation& operation) {
    scratch = std::max(scratch, kernels_.scratch_bytes(operation));
  });
  return writer.layout.scratch + scratch;
}

uint64_t Footprint::projection_workspace_bytes(const KernelSet& kernels,
                                               const PassShape& shape) const {
  const OperationWriter writer{model_, shape, Workspace(model_, kernels, shape)};
  uint64_t scratch = 0;
  visit_projections(writer, [&](const spw_operation& operation) {
    kernels.check(operation);
    scratch = std::max(scratch, kernels.scratch_bytes(operation));
  });
  return writer.layout.scratch + scratch;
}

Demand Footprint::demand(uint64_t workspace_bytes, const PageCounts& pages) const {
  const uint64_t kv_bytes = kv_.bytes(pages);
  return {fixed_bytes() + workspace_bytes + kv_bytes, kv_bytes, kv_.token_bytes()};
}

Demand Footprint::chain_demand(uint64_t tokens, uint64_t context) const {
  return demand(workspace_bytes(chain_shape(tokens, 1, context)),
                kv_.sequence_pages(context, tokens));
}

uint64_t Footprint::fixed_bytes() const {
  return vector_bytes_ + expert_table_bytes(tiling_.experts);
}

Limits Footprint::limits(const Budgets& budgets, uint64_t pass_tokens, uint64_t context,
                         const Guest& guest) const {
  const Weights weights = tiling_.weights();
  const uint64_t room = budgets.device_is_host
                            ? std::min(budgets.device_bytes,
                                       less(budgets.host_bytes, least_host_bytes(weights, budgets)))
                            : budgets.device_bytes;
  const uint64_t fixed = fixed_bytes() + guest.fixed_bytes + least_device_bytes(weights, budgets);

  Limits limits;
  const auto guest_cache = [&](uint64_t length) {
    return guest.kv == nullptr ? 0
                               : guest.kv->bytes(guest.kv->sequence_pages(length, most_branches));
  };
  const auto both_caches = [&](uint64_t length) {
    return kv_.bytes(kv_.sequence_pages(length, limits.pass_tokens)) + guest_cache(length);
  };
  for (uint64_t tokens = pass_tokens; tokens > 0; tokens /= 2) {
    PassShape shape = largest_shape(tokens, context);
    shape.top_k = std::min(shape.top_k, model_.vocabulary());
    limits = {tokens, shape.outputs, workspace_bytes(shape)};
    // All of a pass's tokens are in the window's pages while it runs.
    const uint64_t passing = tokens / SPW_PAGE_SLOTS * kv_.pages[StateKind::windowed].bytes();
    if (limits.workspace_bytes + passing <= room / 4 &&
        fixed + limits.workspace_bytes + both_caches(1) <= room) {
      break;
    }
  }
  // The planner's refusal says how much is missing.
  make_plan(weights, budgets,
            fixed_bytes() + guest.fixed_bytes + limits.workspace_bytes + both_caches(1));
  uint64_t spare = room - fixed - limits.workspace_bytes;
  for (const PageShape& page : kv_.pages.values) {
    if (page.steps > 0) spare = std::min(spare, most_pool_pages * page.bytes());
  }
  for (uint64_t step = most_pool_pages / 2 * SPW_PAGE_SLOTS; step >= SPW_PAGE_SLOTS; step /= 2) {
    if (both_caches(limits.context + step) <= spare) limits.context += step;
  }
  limits.guest_cache_bytes = guest_cache(limits.context);
  limits.cache_bytes = spare - limits.guest_cache_bytes;
  return limits;
}

}  // namespace spillway
