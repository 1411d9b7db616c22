#include "engine/footprint.hpp"

#include <algorithm>
#include <bit>

namespace spillway {

namespace {

// Only addresses are set aside for the cache, but even those end somewhere.
constexpr uint64_t most_cache_pages = 1U << 19;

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
      kv_(kv_shape(model, pipeline.cache_type)) {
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
  for (const Block& block : model_.blocks) {
    for (const Step& step : block.steps) {
      if (const auto* linear = std::get_if<Linear>(&step)) visit_step(*linear);
    }
  }
  if (writer.shape.outputs > 0) visit_step(model_.output);
}

void Footprint::visit_all(const OperationWriter& writer, const Visit& visit) const {
  visit(writer.embed().view());
  visit_projections(writer, visit);
  const spw_operand cache{nullptr, most_cache_pages, SPW_PAGE_SLOTS, kv_.page_size(), kv_.type};
  for (const Block& block : model_.blocks) {
    for (const Step& step : block.steps) {
      const auto* attention = std::get_if<Attention>(&step);
      if (attention != nullptr) visit(writer.attend(*attention, cache).view());
    }
  }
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

Demand Footprint::demand(uint64_t workspace_bytes, uint64_t pages) const {
  const uint64_t kv_bytes = pages * kv_.page_size();
  return {vector_bytes_ + workspace_bytes + kv_bytes, kv_bytes, kv_.token_bytes()};
}

Limits Footprint::limits(const Budgets& budgets, uint64_t pass_tokens, uint64_t context,
                         const Guest& guest) const {
  const uint64_t least_host = least_host_bytes(tiling_.tiles, budgets);
  const uint64_t room =
      budgets.device_is_host
          ? std::min(budgets.device_bytes,
                     budgets.host_bytes - std::min(budgets.host_bytes, least_host))
          : budgets.device_bytes;
  const uint64_t fixed =
      vector_bytes_ + guest.fixed_bytes + least_device_bytes(tiling_.tiles, budgets);
  const uint64_t page = std::max<uint64_t>(kv_.page_size() + guest.bytes_per_page, 1);

  Limits limits;
  for (uint64_t tokens = pass_tokens; tokens > 0; tokens /= 2) {
    PassShape shape = largest_shape(tokens, context);
    shape.top_k = std::min(shape.top_k, model_.vocabulary());
    limits = {tokens, shape.outputs, workspace_bytes(shape)};
    if (limits.workspace_bytes <= room / 4 && fixed + limits.workspace_bytes + page <= room) break;
  }
  // The planner's refusal says how much is missing.
  make_plan(tiling_.tiles, budgets,
            vector_bytes_ + guest.fixed_bytes + limits.workspace_bytes + page);
  limits.pages = std::min((room - fixed - limits.workspace_bytes) / page, most_cache_pages);
  return limits;
}

}  // namespace spillway
