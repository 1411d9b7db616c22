// Continuous batching: which requests run and which wait, and how many tokens each puts into the
// next pass.
#pragma once

#include <list>
#include <map>

#include "base/units.hpp"
#include "engine/context_cache.hpp"
#include "engine/generator.hpp"
#include "engine/reply.hpp"
#include "engine/resume_points.hpp"

namespace spillway {

struct ActiveRequest {
  enum class State { waiting, running, paused };

  Reply reply;
  Owner owner;
  std::optional<std::string> cache_scope;
  State state = State::waiting;
  // Always while it runs, and afterwards for as long as the KV cache has room.
  std::optional<Context> context;
  uint64_t scheduled_tokens = 0;      // in the next pass
  std::optional<uint64_t> failed_at;  // the tokens that it had generated when a shared pass failed
  bool has_run = false;
  ResumePoints resume_points;
  std::optional<std::shared_future<void>> reading;  // its prefix from the drive, while it waits

  std::span<const Token> pending() const {
    return reply.history().subspan(context->main.chain().size());
  }
  bool runs_alone() const { return failed_at == reply.generated(); }
  bool in_prefill() const { return reply.generated() == 0 || pending().size() > 1; }
  bool shares_cache_with(const ActiveRequest& other) const {
    return cache_scope && cache_scope == other.cache_scope;
  }
  // The length within the next pass that later requests are likeliest to go on from, or 0.
  size_t checkpoint() const {
    const size_t start = context->main.chain().size();
    return resume_points.checkpoint(start, start + scheduled_tokens);
  }
  // How many of the next pass's tokens give logits.
  uint64_t scheduled_outputs() const {
    return std::min(scheduled_tokens,
                    less(context->main.chain().size() + scheduled_tokens, reply.first_output()));
  }
};

class RequestScheduler {
 public:
  using List = std::list<ActiveRequest>;

  explicit RequestScheduler(Engine& engine)
      : engine_(engine), executor_(engine.executor()), cache_(engine) {}

  void add(ActiveRequest request);
  // Each ignores an unknown request.
  void remove(RequestId id);
  void set_paused(RequestId id, bool paused);
  // After a failure. A page may have been half moved, so nothing on the device is reused.
  // With `retry_alone`, several requests are each tried by themselves before they fail.
  void fail_running(const std::string& error, bool retry_alone = false);

  List& running() { return running_; }
  List& waiting() { return waiting_; }
  const List& paused() const { return paused_; }
  const TierTokens& cached_tokens() const { return cached_tokens_; }
  TierBytes state_bytes() const { return cache_.bytes(); }

  // Admits whom there is room for and divides the pass's tokens. When the KV cache is full, the
  // last in the fair order are preempted, and their state spills like that of idle conversations.
  void schedule_pass();
  // After the pass: caches what later requests may go on from. `checkpoint` is that of the
  // request's feed, and the pass has sampled its history from `sampled` on.
  void keep_progress(ActiveRequest& request, size_t checkpoint, size_t sampled);
  // How many pages of tokens would fit beside the scheduled pass.
  uint64_t free_pages() const;

  // What `roll_back` needs to undo the scheduled pass. Empty if the KV cache has no room for it, or
  // if a request is decoding, which would have to copy a page or a state in every pass.
  std::vector<Context> snapshot() const;
  void roll_back(std::vector<Context> snapshot);

 private:
  List& list_of(ActiveRequest::State state);
  void move(List::iterator request, ActiveRequest::State state);
  std::vector<List::iterator> fair_order();
  void admit();
  bool find_context(ActiveRequest& request, uint64_t admitted);
  bool should_wait_for_prefix(const ActiveRequest& request, std::span<const Token> tokens,
                              size_t held);
  bool should_wait_for_drive(ActiveRequest& request, PrefixCache::Match match);
  bool prefill_holds_up_a_stream() const;
  uint64_t most_tokens_beside_streams() const;
  void divide_tokens(uint64_t tokens, bool long_prompts_rest);
  void set_aside_context(ActiveRequest& request);
  bool free_idle_cache();
  void preempt(List::iterator request);
  void free_some_cache();
  bool make_way(const ActiveRequest& request, uint64_t admitted, const PageCounts& more);
  bool is_long(const ActiveRequest& request) const;
  bool may_overflow() const;
  PageNeeds needs() const;
  bool has_room(const PageNeeds& needs, bool overflowing) const;
  void trim_cache();

  Engine& engine_;
  Executor& executor_;
  ContextCache cache_;
  List running_;  // in the fair order
  List waiting_;
  List paused_;
  std::map<RequestId, List::iterator> requests_;
  TierTokens cached_tokens_;
  uint64_t passes_to_rest_ = 0;
};

}  // namespace spillway
