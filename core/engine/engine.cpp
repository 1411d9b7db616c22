#include "engine/engine.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/units.hpp"
#include "engine/sampling_defaults.hpp"
#include "engine/skipping.hpp"
#include "engine/stored_identity.hpp"
#include "engine/vocabulary_reader.hpp"
#include "tiers/road_survey.hpp"

namespace spillway {

namespace {

// A draft model only has to keep up with a prompt, and its workspace costs the main model weights.
constexpr uint64_t draft_pass_tokens = 256;

// Control tokens may be named differently, and either may be padded.
void check_same_vocabulary(const Vocabulary& main, const Vocabulary& draft,
                           const std::string& draft_path) {
  const auto is_ordinary = [](const Vocabulary& vocabulary, size_t id) {
    return id < vocabulary.kinds.size() && vocabulary.kinds[id] == TokenKind::normal;
  };
  const auto ordinary = [&](const Vocabulary& vocabulary, size_t id) {
    return is_ordinary(vocabulary, id) ? fmt::format("\"{}\"", vocabulary.spellings[id])
                                       : "no ordinary token";
  };
  for (size_t id = 0; id < std::max(main.kinds.size(), draft.kinds.size()); ++id) {
    if (is_ordinary(main, id) == is_ordinary(draft, id) &&
        (!is_ordinary(main, id) || main.spellings[id] == draft.spellings[id])) {
      continue;
    }
    refuse(
        "{} cannot draft for this model, because its vocabulary differs: token {} is {} there and "
        "{} here. Use a small model of the same family.",
        draft_path, id, ordinary(draft, id), ordinary(main, id));
  }
}

Budgets budgets_for(Runtime& runtime, const StoredModel& stored) {
  Budgets budgets = runtime.budgets();
  budgets.host_footprint = [&](const Tile& tile) {
    return runtime.pages().footprint(stored.storage->aligned(tile.extent).bytes);
  };
  if (!budgets.device_is_host) {
    // The GPU keeps 8 bytes of page table in VRAM for each 4 KiB of pinned RAM.
    uint64_t bytes = 0;
    for (const Tensor& tensor : stored.model.tensors) bytes += tensor.bytes();
    bool cached = false;
    stored.model.for_each_step(
        [&](const Step& step) { cached = cached || std::holds_alternative<Experts>(step); });
    const uint64_t pinned =
        cached && bytes > budgets.device_bytes ? bytes : less(bytes, budgets.device_bytes);
    budgets.device_bytes = less(budgets.device_bytes, std::min(pinned, budgets.host_bytes) / 512);
  }
  return budgets;
}

bool reads_every_pass(std::span<const Tile> tiles, const Plan& plan) {
  for (size_t id = 0; id < tiles.size(); ++id) {
    if (plan.placements[id].tier == Tier::storage && tiles[id].role != TileRole::lookup)
      return true;
  }
  return plan.expert_weights[Tier::storage] > 0;
}

}  // namespace

Engine::Engine(const Pipeline& pipeline, RuntimeOptions options)
    : runtime_(pipeline, std::move(options)),
      stored_(runtime_, pipeline.model, pipeline.storage),
      tokenizer_(read_vocabulary(stored_.files.metadata)),
      sampling_defaults_(read_sampling_defaults(stored_.files.metadata, model().vocabulary())) {
  if (tokenizer_.size() > stored_.model.vocabulary()) {
    refuse("{} has {} tokens in its vocabulary, and embeddings for only {}.", stored_.path,
           tokenizer_.size(), stored_.model.vocabulary());
  }
  if (!pipeline.draft_model.empty()) {
    // A drive that is bound to a driver holds the main model alone.
    stored_draft_.emplace(runtime_, pipeline.draft_model, read_pipeline().storage);
    check_same_vocabulary(tokenizer_.vocabulary(), read_vocabulary(stored_draft_->files.metadata),
                          stored_draft_->path);
  }
  if (!pipeline.skip.empty()) skip_blocks(runtime_, stored_, tokenizer_);
  context_ = pipeline.context.value_or(stored_.model.trained_context);
  footprint_.emplace(stored_.model, runtime_.device(), pipeline);

  Allowance allowance{budgets_for(runtime_, stored_)};
  if (stored_draft_) draft_footprint_.emplace(stored_draft_->model, runtime_.device(), pipeline);
  Allowance draft_allowance;
  const Guest guest = stored_draft_ ? allow_draft(allowance.budgets, draft_allowance) : Guest{};
  allowance.limits = footprint_->limits(allowance.budgets, pipeline.pass_tokens, context_, guest);
  guest_bytes_ = guest.fixed_bytes;
  fit_context(allowance.limits);
  choose_roads(allowance, guest);

  runner_.emplace(runtime_, *footprint_, *stored_.storage, allowance);
  if (stored_draft_) {
    uint64_t& cache_bytes = draft_allowance.limits.cache_bytes;
    cache_bytes = std::min(cache_bytes, allowance.limits.guest_cache_bytes);
    draft_runner_.emplace(runtime_, *draft_footprint_, *stored_draft_->storage, draft_allowance);
    draft_runner_->memory().become_guest_of(runner_->memory());
  }
}

Engine::~Engine() = default;

uint64_t Engine::identity() const { return stored_identity(stored_); }

// The draft is always resident, and may take up to half of the device.
Guest Engine::allow_draft(Budgets& main, Allowance& draft) {
  const Footprint& footprint = *draft_footprint_;
  const Weights parts = footprint.tiling().weights();
  draft.budgets = {
      .device_bytes = main.device_bytes / 2, .host_bytes = main.host_bytes / 2, .host_weights = 0};
  const Plan whole =
      make_plan(parts, {.device_bytes = UINT64_MAX / 2, .host_bytes = main.host_bytes}, 0);
  const uint64_t weights = whole.device_bytes() + least_device_bytes(parts, draft.budgets);
  if (weights >= draft.budgets.device_bytes) {
    refuse("the draft model needs {}, which is more than half of the {} of device memory.",
           binary_size(weights), binary_size(main.device_bytes));
  }
  draft.limits = footprint.limits(draft.budgets, draft_pass_tokens, context_, {weights});
  draft.budgets.host_experts = 0;
  main.host_bytes =
      less(main.host_bytes, whole.host_ring + ExpertPools(parts.experts).least_bytes(Tier::host));
  draft.budgets.host_ring = whole.host_ring;
  return {weights + footprint.demand(draft.limits.workspace_bytes, {}).bytes, &footprint.kv()};
}

void Engine::fit_context(const Limits& limits) {
  const uint64_t trained = stored_.model.trained_context;
  const uint64_t fits = limits.context;
  if (context_ > trained) {
    warn("a context of {} is longer than the {} that the model was trained with.", context_,
         trained);
  }
  if (context_ > fits && runtime_.pipeline().context) {
    warn("the context ends at {} tokens, the most that fit in memory.{}", fits,
         runtime_.pipeline().cache_type == SPW_TYPE_KV_F16 ? " With kv_cache: q8, twice as many do."
                                                           : "");
  }
  context_ = std::min(context_, fits);
}

// Picks the storage plugin, and measures the roads if any choice may depend on them.
void Engine::choose_roads(Allowance& allowance, const Guest& guest) {
  const Pipeline& pipeline = runtime_.pipeline();
  const Weights weights = footprint_->tiling().weights();
  const auto tiles = weights.tiles;
  const auto plan_for = [&](const Demand& demand) {
    return make_plan(weights, allowance.budgets, demand.bytes + guest.fixed_bytes);
  };
  const Plan first = plan_for(footprint_->chain_demand(1, 1));
  if (reads_every_pass(tiles, first) && !pipeline.streaming_storage.empty() && !stored_.on_hub) {
    stored_.reopen(runtime_, pipeline.streaming_storage);
  }
  uses_draft_policy_ =
      !pipeline.draft.empty() && (!pipeline.draft.built_in || first.spills() || stored_draft_);
  const Limits& limits = allowance.limits;
  const PageCounts fullest = footprint_->kv().sequence_pages(context_, limits.pass_tokens);
  if (plan_for(footprint_->demand(limits.workspace_bytes, fullest)).spills() ||
      uses_draft_policy_ || stored_draft_ || runtime_.options().survey != Survey::if_needed) {
    allowance.roads = runtime_.roads();
  }
  if (!reads_every_pass(tiles, first) || runtime_.options().imagined) return;
  if (stored_.on_hub) {
    allowance.roads.drive = usual_drive_bandwidth;
    warn("{} is not downloaded, so the drive's speed is assumed, not measured.", stored_.path);
  } else {
    allowance.roads.drive = survey_drive(*stored_.storage, weights, first);
  }
}

void Engine::load() {
  const Token token = 0;
  for (Runner* runner : {draft_runner(), &*runner_}) {
    if (runner == nullptr) continue;
    Sequence sequence(runner->cache());
    runner->run({{{&sequence, {&token, 1}, 1}}});
  }
}

}  // namespace spillway
