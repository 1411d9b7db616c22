#include "engine/engine.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/units.hpp"
#include "engine/popularity.hpp"
#include "engine/sampling_defaults.hpp"
#include "engine/secondaries.hpp"
#include "engine/skipping.hpp"
#include "engine/stored_head.hpp"
#include "engine/vocabulary_reader.hpp"
#include "model/describe.hpp"
#include "pass/steps.hpp"
#include "speculate/draft_head.hpp"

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

Budgets refine(Budgets budgets, const PageSource& pages, const DriveQueue& drive,
               const Tiling& tiling) {
  budgets.ram_footprint = [&](const Tile& tile) {
    return pages.footprint(drive.aligned(tile.extent).bytes);
  };
  if (budgets.device_is_cpu) return budgets;
  // The GPU keeps 8 bytes of page table in VRAM for each 4 KiB of pinned RAM.
  const uint64_t spilled = less(tiling.bytes, budgets.device_bytes);
  const uint64_t pinned = spilled > 0 && !tiling.experts.empty() ? tiling.bytes : spilled;
  const uint64_t page_tables = std::min(pinned, budgets.ram_bytes) / 512;
  budgets.device_bytes = less(budgets.device_bytes, page_tables);
  for (uint64_t& bytes : budgets.secondary_bytes) bytes = less(bytes, page_tables);
  return budgets;
}

}  // namespace

Engine::Engine(const Pipeline& pipeline, RuntimeOptions options, const ModelLocator& locate)
    : runtime_(std::make_unique<Runtime>(pipeline, std::move(options))),
      stored_(std::make_unique<StoredModel>(*runtime_, pipeline.storage, pipeline.model, locate)),
      tokenizer_(read_vocabulary(stored_->files.metadata)),
      sampling_defaults_(read_sampling_defaults(stored_->files.metadata, model().vocabulary())) {
  if (tokenizer_.size() > model().vocabulary()) {
    refuse("{} has {} tokens in its vocabulary, and embeddings for only {}.", stored_->path,
           tokenizer_.size(), model().vocabulary());
  }
  open_drafts(locate);
  if (!pipeline.skip.empty()) skip_blocks(*this);
  context_ = pipeline.context.value_or(model().trained_context);
  const auto measure = [&](const Model& model) {
    return std::make_unique<Footprint>(footprint_of(model, *runtime_));
  };
  footprint_ = measure(model());
  if (stored_draft_) draft_footprint_ = measure(stored_draft_->model);

  std::array<Allowance, 2> allowances;
  auto& [main, draft] = allowances;
  enlist_secondaries(*runtime_, *footprint_, draft_footprint_.get(), context_);
  try {
    allowances = divide(make_room_for_head(runtime_->budgets()));
  } catch (const Failure& failure) {
    throw Failure(failure.status(), failure.what() + caps_that_work());
  }
  fit_context(main.limits.context);
  const auto plan_for = [&, &budgets = main.budgets](const Demand& demand) {
    return make_plan(footprint_->tiling().weights(), beside_draft(budgets, demand.workspace_bytes),
                     demand.bytes + draft_bytes_[0]);
  };
  const Plan first = plan_for(footprint_->chain_demand(1, 1, main.limits));
  uses_draft_policy_ =
      !pipeline.draft.empty() && (!pipeline.draft.built_in || first.spills() || stored_draft_);
  // Bandwidths are measured only if some choice may depend on them.
  const KvLayout fullest = footprint_->chain_layout(main.limits.pass_tokens, context_, main.limits);
  if (plan_for(footprint_->demand(main.limits.workspace_bytes, fullest.leased())).spills() ||
      uses_draft_policy_ || stored_draft_ || draft_head_ || !main.budgets.secondary_bytes.empty() ||
      runtime_->options().survey != Survey::if_needed) {
    main.bandwidths = runtime_->bandwidths();
  }
  if (const auto stated = runtime_->options().drive_bandwidth) main.bandwidths.drive = *stated;
  if (first.reads && !stored_->downloaded && main.bandwidths.drive == 0) {
    main.bandwidths.drive = usual_drive_bandwidth;
    warn("{} is not downloaded, so the drive's speed is assumed, not measured.", stored_->path);
  }

  executor_ = std::make_unique<Executor>(*runtime_, *footprint_, stored_->drive, main);
  if (pipeline.warm_start && first.caches_experts() && stored_->downloaded) {
    popularity_key_ = identity();
    executor_->memory().experts().advisor().set_popularity(
        load_popularity(*popularity_key_, executor_->memory().store().experts()));
    remembered_ns_ = now_ns();
  }
  executor_->memory().prepare_drive(first);
  if (!stored_draft_) return;
  draft_executor_ =
      std::make_unique<Executor>(*runtime_, *draft_footprint_, stored_draft_->drive, draft);
}

void Engine::open_drafts(const ModelLocator& locate) {
  const Pipeline& asked = pipeline();
  if (asked.draft_model.empty()) {
    if (!asked.draft_head.value_or(!asked.draft.empty())) return;
    unless_head_is_optional([&] {
      stored_head_ = find_head(*runtime_, *stored_, nullptr);
      if (stored_head_ || !asked.draft_head) return;
      refuse("policies.draft.head is on, but {} has no draft head and none lies beside it.",
             stored_->path);
    });
    return;
  }
  // A drive that is bound to a driver holds the main model alone.
  const PluginChoice storage = read_pipeline().storage;
  auto draft =
      std::make_unique<StoredModel>(*runtime_, storage, asked.draft_model, locate, std::nullopt);
  if (is_only_a_draft_head(draft->files)) {
    stored_head_ = find_head(*runtime_, *stored_, std::move(draft));
    return;
  }
  stored_draft_ = std::move(draft);
  check_same_vocabulary(tokenizer_.vocabulary(), read_vocabulary(stored_draft_->files.metadata),
                        stored_draft_->path);
}

// A head only saves time, so one that nobody has asked for never stops a model.
void Engine::unless_head_is_optional(const std::function<void()>& work) {
  try {
    work();
  } catch (const Failure& failure) {
    if (pipeline().draft_head || !pipeline().draft_model.empty()) throw;
    debug("going on without the draft head: {}", failure.what());
  }
}

Budgets Engine::make_room_for_head(Budgets budgets) {
  if (!stored_head_) return budgets;
  unless_head_is_optional([&] {
    Budgets rest = budgets;
    auto head = std::make_unique<DraftHead>(*runtime_, footprint_of(stored_head_->model, *runtime_),
                                            stored_head_->drive, rest);
    divide(rest);
    draft_head_ = std::move(head);
    budgets = rest;
  });
  return budgets;
}

Engine::~Engine() { remember_experts(0); }

void Engine::remember_experts(double every_seconds) {
  if (!popularity_key_ || seconds_since(remembered_ns_) < every_seconds) return;
  const std::vector<float> shares = executor_->memory().experts().advisor().popularity();
  if (!shares.empty()) save_popularity(*popularity_key_, shares);
  remembered_ns_ = now_ns();
}

void Engine::finish_loading() { executor_->finish_loading(); }

const Pipeline& Engine::pipeline() const { return runtime_->pipeline(); }
const Model& Engine::model() const { return stored_->model; }
const std::vector<std::string>& Engine::paths() const { return stored_->drive.paths(); }
uint64_t Engine::identity() const { return stored_->identity(); }
PassTotals& Engine::totals() { return executor_->totals(); }

void Engine::check_device() {
  for (Device* device : runtime_->devices()) device->kernels.finish(SPW_QUEUE_COMPUTE);
}

Budgets Engine::beside_draft(Budgets budgets, uint64_t workspace_bytes) const {
  for (size_t index = 1; index <= budgets.secondary_bytes.size(); ++index) {
    budgets.secondary_bytes[index - 1] =
        less(budgets.secondary_bytes[index - 1], draft_bytes_[index]);
  }
  return footprint_->beside_secondary_workspaces(std::move(budgets), workspace_bytes);
}

// Between the main model and a draft, which is always resident and may take half of its device.
std::array<Allowance, 2> Engine::divide(Budgets budgets) {
  Allowance main{
      refine(std::move(budgets), runtime_->pages(), stored_->drive, footprint_->tiling())};
  Allowance draft{.role = Allowance::Role::draft};
  DraftShare share;
  if (draft_footprint_) {
    const size_t device = choose_draft_device(*runtime_, *draft_footprint_, main.budgets);
    Budgets shared = main.budgets;
    if (device > 0) shared.device_bytes = shared.secondary_bytes[device - 1];
    // Nothing runs on an imagined machine.
    draft.device = runtime_->options().imagined ? 0 : device;
    const ResidentDraft resident = draft_footprint_->as_draft(shared);
    const uint64_t weights = resident.device_bytes;
    draft.budgets = resident.budgets;
    if (weights >= draft.budgets.device_bytes) {
      refuse("the draft model needs {}, which is more than half of the {} of device memory.",
             binary_size(weights), binary_size(shared.device_bytes));
    }
    draft.limits = draft_footprint_->limits(draft.budgets, draft_pass_tokens, context_, {weights});
    draft.budgets.ram_experts = 0;
    draft.budgets.ram_ring = resident.plan.ram_ring;
    main.budgets.ram_bytes = less(main.budgets.ram_bytes, resident.ram_bytes);
    draft_bytes_ = {};
    draft_bytes_[device] =
        weights + draft_footprint_->demand(draft.limits.workspace_bytes, {}).bytes;
    if (device == 0) share = {draft_bytes_[0], &draft_footprint_->kv()};
  }
  if (runtime_->cpu() != nullptr) allow_wide_cpu_passes(main, *footprint_, *runtime_->cpu());
  main.limits = footprint_->limits(main.budgets, pipeline().pass_tokens, context_, share);
  if (!main.budgets.secondary_bytes.empty()) {
    main.relay_bytes = relay_bytes(*runtime_, *footprint_, main.limits);
    main.budgets.ram_bytes = less(main.budgets.ram_bytes, main.relay_bytes);
    main.limits = footprint_->limits(main.budgets, main.limits.pass_tokens, context_, share);
  }
  if (!pipeline().ram_memory.empty()) {
    main.limits = footprint_->with_overflow(main.limits, main.budgets);
  }
  if (share.kv != nullptr) {
    draft.limits.cache_bytes = std::min(draft.limits.cache_bytes, main.limits.draft_cache_bytes);
  }
  return {main, draft};
}

// Found by trying, since the process itself, the context and any draft all come out of a cap.
std::string Engine::caps_that_work() {
  for (const auto& [more_vram, more_ram] : {std::pair(false, true), {true, false}, {true, true}}) {
    auto [vram, ram] = std::pair(pipeline().vram_of(0), pipeline().ram);
    if ((more_vram && !vram) || (more_ram && !ram)) continue;
    for (uint64_t more = MiB; more < 256 * GiB; more += spw::round_up(more / 2, MiB)) {
      if (more_vram) vram = spw::round_up(*pipeline().vram_of(0) + more, MiB);
      if (more_ram) ram = spw::round_up(*pipeline().ram + more, MiB);
      try {
        if (divide(runtime_->budgets(vram, ram))[0].limits.context <
            std::min<uint64_t>(context_, 1024))
          continue;
      } catch (const Failure&) {
        continue;
      }
      // What the process takes varies a little from run to run.
      return fmt::format(" It runs with{}{}.",
                         more_vram ? fmt::format(" --vram {}MiB", *vram / MiB) : "",
                         more_ram ? fmt::format(" --ram {}MiB", *ram / MiB + 4) : "");
    }
  }
  return "";
}

void Engine::fit_context(uint64_t fits) {
  const uint64_t trained = model().trained_context;
  if (context_ > trained) {
    warn("a context of {} is longer than the {} that the model was trained with.", context_,
         trained);
  }
  if (context_ > fits && pipeline().context) {
    warn("the context ends at {} tokens, the most that fit in memory.{}", fits,
         pipeline().cache_type == SPW_TYPE_KV_F16 ? " With kv_cache: q8, twice as many do." : "");
  }
  context_ = std::min(context_, fits);
}

void Engine::load() {
  const Token token = 0;
  for (Executor* executor : {draft_executor_.get(), executor_.get()}) {
    if (executor == nullptr) continue;
    Sequence sequence(executor->cache());
    executor->run({{{&sequence, {&token, 1}, 1}}});
  }
}

Tokenizer load_tokenizer(const Pipeline& pipeline, const ModelLocator& locate) {
  Runtime runtime(pipeline, {});
  return Tokenizer(read_vocabulary(
      OpenedFiles(runtime, pipeline.storage, pipeline.model, locate).files.metadata));
}

}  // namespace spillway
