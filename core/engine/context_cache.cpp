#include "engine/context_cache.hpp"

#include "base/log.hpp"
#include "base/units.hpp"
#include "engine/state_identity.hpp"
#include "engine/stored_model.hpp"

namespace spillway {

namespace {

// Pinned at once, in about 10 ms.
constexpr uint64_t largest_block_bytes = 64 * MiB;
// Leaves room for several shared starts in turn, and for their checkpoints.
constexpr uint64_t idle_per_active_byte = 4;

uint64_t used_bytes(Executor& executor) {
  return executor.footprint().kv().bytes(executor.cache().used());
}

uint64_t largest_page_bytes(const Executor* executor) {
  if (executor == nullptr) return 0;
  uint64_t largest = 0;
  for (const StateKind kind : all_state_kinds) {
    largest = std::max(largest, executor->footprint().kv().pages[kind].bytes());
  }
  return largest;
}

}  // namespace

Context Context::fork(size_t length) const {
  Context copy{main.fork(length)};
  if (draft) copy.draft = draft->fork(length);
  return copy;
}

ContextCache::ContextCache(Engine& engine)
    : pipeline_(engine.pipeline()),
      executor_(engine.executor()),
      draft_executor_(engine.draft_executor()),
      has_directory_(engine.runtime().options().cache_directory.has_value()),
      conversations_return_(engine.runtime().options().conversations_return),
      block_bytes_(std::min(largest_block_bytes, executor_.memory().state_ram_room(0) / 32)),
      ram_(engine.runtime().devices(), engine.stored().drive, engine.runtime().pages(),
           block_bytes_,
           [&memory = executor_.memory()](uint64_t bytes) { memory.set_state_ram(bytes); }),
      store_(ram_, executor_.cache().pool(StateKind::full),
             engine.runtime().options().cache_directory),
      prefixes_(
          store_, executor_.cache(),
          state_identity(engine.runtime(), engine.stored(), executor_.footprint().kv(), "main")) {
  if (draft_executor_ != nullptr) {
    draft_prefixes_.emplace(store_, draft_executor_->cache(),
                            state_identity(engine.runtime(), *engine.stored_draft(),
                                           draft_executor_->footprint().kv(), "draft"));
  }
  limit_ram(0);
}

ContextCache::~ContextCache() { executor_.memory().set_state_ram(0); }

Context ContextCache::empty_context() const {
  Context context{Sequence(executor_.cache())};
  if (draft_executor_ != nullptr) context.draft.emplace(draft_executor_->cache());
  return context;
}

TierBytes ContextCache::bytes() const {
  const Overflow& overflow = executor_.cache().pool(StateKind::full).overflow();
  const uint64_t page = executor_.footprint().kv().pages[StateKind::full].bytes();
  return {{used_bytes(executor_) - overflow.used() * page, ram_.bytes() + overflow.bytes(), 0}};
}

void ContextCache::add(const std::string& scope, const Context& context) {
  try {
    const size_t length = context.main.chain().size();
    if (context.draft) draft_prefixes_->add(scope, context.draft->fork(length));
    prefixes_.add(scope, context.main.fork(length));
  } catch (const Failure& failure) {
    warn("some of what was computed could not be cached: {}", failure.what());
  }
}

void ContextCache::back_pages(const PageCounts& more) {
  PageCounts needed = executor_.cache().used();
  needed += more;
  // A GPU's new pages take no RAM until the next pass loads the weights that they displace.
  if (executor_.memory().allowance().budgets.device_is_cpu) {
    limit_ram(executor_.footprint().kv().bytes(needed));
  }
  executor_.memory().back_pages(needed);
}

bool ContextCache::make_draft_room(const PageCounts& more) {
  Executor& draft = *draft_executor_;
  while (used_bytes(draft) + draft.footprint().kv().bytes(more) > draft.limits().cache_bytes) {
    if (!store_.spill_oldest(draft.cache(), false)) return false;
  }
  PageCounts needed = draft.cache().used();
  needed += more;
  draft.memory().back_pages(needed);
  return true;
}

std::optional<Context> ContextCache::take(const std::string& scope, std::span<const Token> tokens,
                                          const PrefixCache::MakeRoom& make_way, TierTokens& from) {
  auto main = prefixes_.take(scope, tokens, [&](const PageCounts& more) {
    if (!make_way(more)) return false;
    back_pages(more);
    return true;
  });
  if (!main) return std::nullopt;
  from = main->tokens;
  Context context = empty_context();
  context.main = std::move(main->sequence);
  if (!draft_prefixes_) return context;
  auto draft = draft_prefixes_->take(scope, tokens,
                                     [&](const PageCounts& more) { return make_draft_room(more); });
  if (draft) context.draft = std::move(draft->sequence);
  return context;
}

// Without next turns, more would only grow with the number of requests.
uint64_t ContextCache::useful_idle_bytes() const {
  return conversations_return_ ? UINT64_MAX : idle_per_active_byte * most_active_bytes_;
}

// Idle state may fill memory that no weight wants, and beyond that only a little.
uint64_t ContextCache::idle_device_room() const {
  const uint64_t budget = executor_.memory().allowance().budgets.device_bytes;
  const uint64_t taken = executor_.footprint().tiling().bytes + executor_.limits().workspace_bytes;
  const uint64_t usual = std::max(less(budget, taken) / 2, budget / 16);
  return std::min(pipeline_.device_state.value_or(std::min(usual, useful_idle_bytes())), budget);
}

// Pages pass through RAM on their way to the drive and back.
void ContextCache::limit_ram(uint64_t kv_bytes, uint64_t more_overflow) {
  const uint64_t block =
      std::max({block_bytes_, largest_page_bytes(&executor_), largest_page_bytes(draft_executor_)});
  const uint64_t least = has_directory_ ? 2 * spw::round_up(block, page_bytes) : 0;
  uint64_t room = executor_.memory().state_ram_room(kv_bytes, least);
  if (!pipeline_.ram_state) room = std::min(room, std::max(useful_idle_bytes(), least));
  store_.limit_ram(less(room, more_overflow), std::min(least, room));
}

void ContextCache::trim(const Active& active) {
  const KvShape& kv = executor_.footprint().kv();
  most_active_bytes_ = std::max(
      most_active_bytes_, active.bytes + kv.bytes(kv.sequence_pages(active.pending_tokens, 1)));
  const uint64_t room = idle_device_room();
  const uint64_t cache_bytes = executor_.limits().cache_bytes;
  const uint64_t staying = std::min(used_bytes(executor_), active.bytes + room);
  const uint64_t growth = active.pending_tokens * kv.token_bytes();
  const bool overflows = active.may_overflow && active.bytes + growth > cache_bytes;
  // A pass adds no more than this, and the next call makes room for the next one's.
  const uint64_t pass_growth = executor_.limits().pass_tokens * kv.token_bytes();
  limit_ram(staying + growth, overflows ? std::min(growth, pass_growth) : 0);
  executor_.memory().set_state_ram(ram_.bytes());
  while (used_bytes(executor_) > staying && spill_oldest(true)) {
  }
  if (draft_executor_ == nullptr) return;

  const KvShape& draft_kv = draft_executor_->footprint().kv();
  const auto bytes_of_prompt = [](const KvShape& shape) {
    return static_cast<double>(shape.bytes(shape.sequence_pages(4096, 1)));
  };
  const double share = std::min(bytes_of_prompt(draft_kv) / bytes_of_prompt(kv), 1.0);
  const uint64_t draft_room =
      std::min(static_cast<uint64_t>(share * static_cast<double>(room)),
               less(draft_executor_->limits().cache_bytes, active.most_draft_bytes));
  while (used_bytes(*draft_executor_) > active.draft_bytes + draft_room &&
         store_.spill_oldest(draft_executor_->cache(), true)) {
  }
}

}  // namespace spillway
