// Prefix caching for an engine's models: how much of each tier idle conversations may take.
#pragma once

#include "engine/engine.hpp"
#include "engine/request.hpp"
#include "pass/executor.hpp"
#include "state/prefix_cache.hpp"

namespace spillway {

// What the main model, and any draft model, have computed of one text.
struct Context {
  Sequence main;
  std::optional<Sequence> draft;

  // How many of the first tokens it can spare the main model.
  size_t reusable(std::span<const Token> tokens) const {
    return main.resumable(common_prefix(main.chain(), tokens));
  }
  Context fork(size_t length) const;
};

class ContextCache {
 public:
  explicit ContextCache(Engine& engine);
  ~ContextCache();

  Context empty_context() const;
  // Of the main model.
  PrefixCache& prefixes() { return prefixes_; }
  bool outlasts_the_run() const { return has_directory_; }
  TierBytes bytes() const;

  // A failure only loses the state.
  void add(const std::string& scope, const Context& context);
  // The longest start of the tokens that is cached, in the KV cache. Empty if `make_way` cannot
  // leave that room for the pages that it lacks.
  std::optional<Context> take(const std::string& scope, std::span<const Token> tokens,
                              const PrefixCache::MakeRoom& make_way, TierTokens& from);

  // See PageStore.
  bool spill_oldest(bool even_if_shared = false) {
    return store_.spill_oldest(executor_.cache(), even_if_shared);
  }
  void forget_device() { store_.forget_device(); }

  // What the requests in hand have on the device.
  struct Active {
    uint64_t bytes = 0;
    uint64_t pending_tokens = 0;  // that they are about to add
    bool may_overflow = false;
    uint64_t draft_bytes = 0;
    uint64_t most_draft_bytes = 0;  // once the draft model has caught up and guessed
  };
  // Before each pass: moves idle state down, and out, until each tier has no more than its share.
  void trim(const Active& active);

 private:
  uint64_t useful_idle_bytes() const;
  uint64_t idle_device_room() const;
  // Beside a KV cache of that size, which is about to overflow by `more_overflow` more.
  void limit_ram(uint64_t kv_bytes, uint64_t more_overflow = 0);
  void back_pages(const PageCounts& more);
  bool make_draft_room(const PageCounts& more);

  const Pipeline& pipeline_;
  Executor& executor_;
  Executor* draft_executor_;
  bool has_directory_;
  bool conversations_return_;
  uint64_t most_active_bytes_ = 0;
  uint64_t block_bytes_;
  RamPages ram_;
  PageStore store_;
  PrefixCache prefixes_;
  std::optional<PrefixCache> draft_prefixes_;
};

}  // namespace spillway
