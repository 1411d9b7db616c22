#include "engine/scheduler.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace spillway {

namespace {

using State = ActiveRequest::State;
using GroupId = std::pair<uint64_t, uint64_t>;

// The prefill in a pass that others' streams wait for. Weights that spill make each pass slow.
constexpr uint64_t prefill_beside_streams = 512;
constexpr uint64_t spilled_prefill_beside_streams = 1024;
// Where experts come from the drive even a little prefill reads nearly all of them, so it takes a
// whole pass, and the streams then get so many of their own.
constexpr uint64_t passes_between_prefills = 32;

GroupId group_of(const ActiveRequest& request) {
  return {request.owner.client, request.owner.group};
}

// Max-min fairness: each demand is cut to an equal share, and what one leaves goes to the others.
void cut_to_fair_shares(std::map<uint64_t, uint64_t>& demands, uint64_t room) {
  std::vector<uint64_t*> rising;
  rising.reserve(demands.size());
  for (auto& entry : demands) rising.push_back(&entry.second);
  std::ranges::stable_sort(rising, {}, [](const uint64_t* demand) { return *demand; });
  uint64_t left = rising.size();
  for (uint64_t* demand : rising) {
    *demand = std::min(*demand, (room + left - 1) / left);
    room -= *demand;
    --left;
  }
}

}  // namespace

RequestScheduler::List& RequestScheduler::list_of(State state) {
  return state == State::running ? running_ : state == State::waiting ? waiting_ : paused_;
}

void RequestScheduler::move(List::iterator request, State state) {
  list_of(state).splice(list_of(state).end(), list_of(request->state), request);
  request->state = state;
}

void RequestScheduler::add(ActiveRequest request) {
  const RequestId id = request.reply.id();
  if (request.cache_scope && executor_.footprint().kv().needs_checkpoints()) {
    request.resume_points = ResumePoints(request.reply.history(), engine_.tokenizer());
  }
  requests_[id] = waiting_.insert(waiting_.end(), std::move(request));
}

void RequestScheduler::remove(RequestId id) {
  const auto found = requests_.extract(id);
  if (found.empty()) return;
  const auto request = found.mapped();
  set_aside_context(*request);
  list_of(request->state).erase(request);
}

void RequestScheduler::set_paused(RequestId id, bool paused) {
  const auto found = requests_.find(id);
  if (found == requests_.end() || paused == (found->second->state == State::paused)) return;
  move(found->second, paused ? State::paused : State::waiting);
}

void RequestScheduler::fail_running(const std::string& error, bool retry_alone) {
  cache_.forget_device();
  for (const auto& entry : requests_) entry.second->context.reset();
  for (const bool shared = retry_alone && running_.size() > 1; shared && !running_.empty();) {
    running_.front().failed_at = running_.front().reply.generated();
    move(running_.begin(), State::waiting);
  }
  for (ActiveRequest& request : running_) request.reply.end(Ending::Reason::error, error);
}

void RequestScheduler::schedule_pass() {
  admit();
  trim_cache();
  const Limits& limits = executor_.limits();
  const bool shared = prefill_holds_up_a_stream();
  const bool rest = shared && passes_to_rest_ > 0;
  const bool reads_experts = executor_.memory().store().plan().expert_weights[Tier::storage] > 0;
  passes_to_rest_ =
      shared && !rest && reads_experts ? passes_between_prefills : less(passes_to_rest_, 1);
  for (uint64_t tokens = shared ? most_tokens_beside_streams() : executor_.most_tokens();;) {
    divide_tokens(tokens, rest);
    const PageNeeds wanted = needs();
    const uint64_t bytes = executor_.footprint().kv().bytes(wanted.pages);
    const bool fits = bytes <= limits.cache_bytes;
    if (fits && tokens <= executor_.most_tokens(bytes)) return;
    if (!fits && cache_.spill_oldest()) continue;
    // A span is cut short before anyone is preempted for it.
    if (tokens > limits.pass_tokens) {
      tokens -= limits.pass_tokens;
    } else if (!free_idle_cache()) {
      if (has_room(wanted, may_overflow())) return;
      free_some_cache();
    }
  }
}

// The requests of one group, such as a batch, are done soonest with passes that are full.
bool RequestScheduler::prefill_holds_up_a_stream() const {
  return std::ranges::any_of(running_, [&](const ActiveRequest& prompt) {
    return prompt.in_prefill() && std::ranges::any_of(running_, [&](const ActiveRequest& other) {
             return !other.in_prefill() && group_of(other) != group_of(prompt);
           });
  });
}

uint64_t RequestScheduler::most_tokens_beside_streams() const {
  const Plan& plan = executor_.memory().store().plan();
  const uint64_t most = executor_.limits().pass_tokens;
  if (plan.expert_weights[Tier::storage] > 0) return most;
  return std::min(most, running_.size() + (plan.spills() ? spilled_prefill_beside_streams
                                                         : prefill_beside_streams));
}

void RequestScheduler::keep_progress(ActiveRequest& request, size_t checkpoint, size_t sampled) {
  if (!request.cache_scope) return;
  Sequence& sequence = request.context->main;
  const size_t end = sequence.chain().size();
  const auto keep = [&](size_t length) {
    cache_.add(*request.cache_scope, request.context->fork(length));
    request.resume_points.note_kept(length);
  };
  const bool needs_checkpoints = executor_.footprint().kv().needs_checkpoints();
  if (checkpoint > 0 && sequence.resumable(checkpoint) == checkpoint) keep(checkpoint);
  sequence.drop_checkpoints();
  const auto next_point = [&] {
    return request.resume_points.after_pass(request.reply.history(), sampled, end);
  };
  if (needs_checkpoints) {
    // With a draft, one pass may have gone past several.
    for (size_t point = next_point(); point > 0 && point <= end; point = next_point()) {
      keep(sequence.resumable(point) == point ? point : end);
    }
    return;
  }
  if (request.reply.ended() || !cache_.outlasts_the_run()) return;
  const bool prompt_is_done =
      sampled == request.reply.history().size() - request.reply.generated() &&
      request.reply.generated() > 0;
  // Whole pages, which the sequence need not copy to go on.
  if (next_point() > 0 || prompt_is_done) keep(end / SPW_PAGE_SLOTS * SPW_PAGE_SLOTS);
}

uint64_t RequestScheduler::free_pages() const {
  const KvShape& kv = executor_.footprint().kv();
  const PageNeeds wanted = needs();
  if (!may_overflow()) {
    return (executor_.limits().cache_bytes - kv.bytes(wanted.pages)) /
           std::max<uint64_t>(kv.pass_page_bytes(), 1);
  }
  uint64_t pages = pages_for(most_branches) + running_.size();
  for (; pages > 0; pages /= 2) {
    PageNeeds more{wanted.pages, wanted.written + pages};
    more.pages += {{pages, kv.has(StateKind::windowed) ? pages : 0, 0}};
    if (executor_.has_room(more)) break;
  }
  return pages;
}

std::vector<Context> RequestScheduler::snapshot() const {
  if (!std::ranges::all_of(running_, &ActiveRequest::in_prefill)) return {};
  std::vector<Context> contexts;
  uint64_t scheduled = 0;
  for (const ActiveRequest& request : running_) {
    scheduled += request.scheduled_tokens;
    contexts.push_back(request.context->fork(request.context->main.chain().size()));
  }
  // A span has been cut to what fits beside the cache without them.
  if (!has_room(needs(), may_overflow() && scheduled <= executor_.limits().pass_tokens)) return {};
  return contexts;
}

void RequestScheduler::roll_back(std::vector<Context> snapshot) {
  auto context = snapshot.begin();
  for (ActiveRequest& request : running_) request.context = std::move(*context++);
}

// Round robin over the clients, and within a client over its groups. In a tie one that runs comes
// first, so that two requests never trade places back and forth, and then the older.
std::vector<RequestScheduler::List::iterator> RequestScheduler::fair_order() {
  std::vector<std::pair<uint64_t, List::iterator>> ranked;
  for (List* list : {&running_, &waiting_}) {
    for (auto request = list->begin(); request != list->end(); ++request) {
      ranked.emplace_back(0, request);
    }
  }
  const auto sort = [&] {
    std::ranges::sort(ranked, {}, [](const auto& entry) {
      const auto& [turn, request] = entry;
      return std::tuple(turn, request->state != State::running, request->reply.id());
    });
  };
  sort();
  std::map<GroupId, uint64_t> group_turns;
  for (auto& [turn, request] : ranked) turn = group_turns[group_of(*request)]++;
  sort();
  std::map<uint64_t, uint64_t> client_turns;
  for (auto& [turn, request] : ranked) turn = client_turns[request->owner.client]++;
  sort();

  std::vector<List::iterator> order;
  order.reserve(ranked.size());
  for (const auto& entry : ranked) order.push_back(entry.second);
  return order;
}

// A request is admitted if it fits beside those before it in the fair order. Those after it make
// way if they must. One long request may overflow, and the others then get as much as without it.
void RequestScheduler::admit() {
  const Limits& limits = executor_.limits();
  const KvShape& kv = executor_.footprint().kv();
  const uint64_t most_tokens = executor_.most_tokens();
  uint64_t places = std::min(most_pass_sequences, limits.pass_outputs);
  std::vector<List::iterator> order = fair_order();
  const auto alone =
      std::ranges::find_if(order, [](auto request) { return request->runs_alone(); });
  if (alone != order.end()) {
    order = {*alone};
    places = 1;
    while (!running_.empty()) move(running_.begin(), State::waiting);
  }
  uint64_t taken = 0;
  PageNeeds all{{}, pages_for(limits.pass_tokens)};
  uint64_t bytes = 0;  // but for that one's
  bool overflowing = false;
  std::map<GroupId, uint64_t> pending;
  bool full = false;
  for (const auto request : order) {
    // With a page to grow into, so that nobody is admitted only to be preempted at once.
    PageNeeds with{kv.sequence_pages(request->reply.history().size() + SPW_PAGE_SLOTS, 1),
                   all.written + 1};
    const bool overflows = !overflowing && is_long(*request);
    const uint64_t own_bytes = overflows ? 0 : kv.bytes(with.pages);
    with.pages += all.pages;
    if (request->state == State::waiting) {
      const bool fits =
          bytes + own_bytes <= limits.cache_bytes && has_room(with, overflowing || overflows);
      full = full || taken >= places || (taken > 0 && !fits);
      if (full || pending[group_of(*request)] >= most_tokens) continue;
      try {
        if (!request->context && !find_context(*request, taken)) continue;
      } catch (...) {
        move(request, State::running);  // so that the failure is its own too
        throw;
      }
    }
    move(request, State::running);
    ++taken;
    all = with;
    bytes += own_bytes;
    overflowing |= overflows;
    pending[group_of(*request)] += request->pending().size();
  }
  while (running_.size() > places) move(std::prev(running_.end()), State::waiting);
}

// Gives it the longest prefix that its scope has computed. False if it has to wait for that.
// The last `admitted` of those that run come before it in the fair order, and the others after it.
bool RequestScheduler::find_context(ActiveRequest& request, uint64_t admitted) {
  if (!request.cache_scope) {
    request.context = cache_.empty_context();
    return true;
  }
  if (request.reading && is_pending(*request.reading) && !running_.empty()) return false;
  // Logits are not kept, so the tokens that must give them are always computed.
  const auto tokens = request.reply.history().first(request.reply.first_output());
  PrefixCache::Match match = cache_.prefixes().find(*request.cache_scope, tokens);
  const size_t seen = match.seen;
  size_t held = match.length;
  const Context* donor = nullptr;
  for (const ActiveRequest& other : running_) {
    const size_t shared = request.shares_cache_with(other) ? other.context->reusable(tokens) : 0;
    if (shared > 0 && shared >= held) std::tie(held, donor) = std::tuple(shared, &*other.context);
  }
  if (should_wait_for_prefix(request, tokens, held)) return false;

  TierTokens from;
  if (donor != nullptr) {
    request.context = donor->fork(held);
    from[Tier::device] = held;
  } else {
    if (should_wait_for_drive(request, std::move(match))) return false;
    request.context = cache_.take(
        *request.cache_scope, tokens,
        [&](const PageCounts& more) { return make_way(request, admitted, more); }, from);
    if (!request.context && admitted > 0) return false;
    if (!request.context) request.context = cache_.empty_context();
    held = request.context->main.chain().size();
  }
  request.reading.reset();
  request.resume_points.start_at(held);
  if (seen >= held + SPW_PAGE_SLOTS) request.resume_points.expect(seen);
  // One that was preempted has only found its own tokens again.
  if (!std::exchange(request.has_run, true)) {
    request.reply.note_cached(held, from);
    cached_tokens_ += from;
  }
  return true;
}

// For so many more pages of its prefix. Idle state goes before anything overflows.
bool RequestScheduler::make_way(const ActiveRequest& request, uint64_t admitted,
                                const PageCounts& more) {
  for (;;) {
    PageNeeds wanted{executor_.cache().used()};
    wanted.pages += more;
    if (has_room(wanted, false)) return true;
    if (free_idle_cache()) continue;
    if (has_room(wanted, is_long(request) || may_overflow())) return true;
    if (running_.size() > admitted) {
      preempt(std::prev(running_.end(), static_cast<ptrdiff_t>(admitted) + 1));
    } else if (admitted > 0 || !cache_.spill_oldest(true)) {
      return false;
    }
  }
}

// The others go on while its pages are read into RAM.
bool RequestScheduler::should_wait_for_drive(ActiveRequest& request, PrefixCache::Match match) {
  if (request.reading || running_.empty() || !cache_.outlasts_the_run()) return false;
  request.reading = cache_.prefixes().prefetch(std::move(match));
  return is_pending(*request.reading);
}

// Another request is about to compute a page or more of the same text.
bool RequestScheduler::should_wait_for_prefix(const ActiveRequest& request,
                                              std::span<const Token> tokens, size_t held) {
  for (ActiveRequest& other : running_) {
    if (!request.shares_cache_with(other)) continue;
    const size_t shared = common_prefix(other.reply.history(), tokens);
    if (shared < held + SPW_PAGE_SLOTS || shared <= other.context->main.chain().size()) continue;
    other.resume_points.expect(shared);
    return true;
  }
  return false;
}

// Everyone moves by a token. Prefill gets the rest: equally by client, then equally by group, and
// within a group by age.
void RequestScheduler::divide_tokens(uint64_t tokens, bool long_prompts_rest) {
  const auto wanted = [&](const ActiveRequest& request) -> uint64_t {
    const size_t pending = request.pending().size();
    if (long_prompts_rest && pending > prefill_beside_streams) return 0;
    const size_t start = request.context->main.chain().size();
    return request.resume_points.pass_end(start, start + pending) - start - 1;
  };
  std::map<uint64_t, uint64_t> clients;
  std::map<uint64_t, std::map<uint64_t, uint64_t>> groups;
  for (const ActiveRequest& request : running_) {
    clients[request.owner.client] += wanted(request);
    groups[request.owner.client][request.owner.group] += wanted(request);
  }
  cut_to_fair_shares(clients, tokens - running_.size());
  for (const auto& [client, share] : clients) cut_to_fair_shares(groups[client], share);
  // Beyond one for each request. A prompt that is scored has logits at every token.
  uint64_t outputs = executor_.limits().pass_outputs - running_.size();
  for (ActiveRequest& request : running_) {
    uint64_t& room = groups[request.owner.client][request.owner.group];
    request.scheduled_tokens = 1 + std::min(wanted(request), room);
    request.scheduled_tokens -= less(request.scheduled_outputs(), outputs + 1);
    outputs -= less(request.scheduled_outputs(), 1);
    room -= request.scheduled_tokens - 1;
  }
}

void RequestScheduler::set_aside_context(ActiveRequest& request) {
  if (request.context && request.cache_scope) cache_.add(*request.cache_scope, *request.context);
  request.context.reset();
}

bool RequestScheduler::free_idle_cache() {
  if (cache_.spill_oldest()) return true;
  for (List* list : {&paused_, &waiting_}) {
    const auto holder = std::ranges::find_if(
        *list, [](const ActiveRequest& request) { return request.context.has_value(); });
    if (holder == list->end()) continue;
    set_aside_context(*holder);
    return true;
  }
  return false;
}

void RequestScheduler::preempt(List::iterator request) {
  set_aside_context(*request);
  move(request, State::waiting);
}

// One alone always fits, since the context is no longer than the cache, unless it must copy a page
// that the prefix cache holds too.
void RequestScheduler::free_some_cache() {
  if (running_.size() == 1 && cache_.spill_oldest(true)) return;
  preempt(std::prev(running_.end()));
}

// Too long for the device even alone.
bool RequestScheduler::is_long(const ActiveRequest& request) const {
  const Limits& limits = executor_.limits();
  return limits.overflow_bytes > 0 && request.reply.history().size() > limits.resident_context;
}

// Requests that fit on the device one by one take turns there, which is faster.
bool RequestScheduler::may_overflow() const {
  return std::ranges::any_of(running_, [&](const ActiveRequest& next) { return is_long(next); });
}

bool RequestScheduler::has_room(const PageNeeds& needs, bool overflowing) const {
  return overflowing
             ? executor_.has_room(needs)
             : executor_.footprint().kv().bytes(needs.pages) <= executor_.limits().cache_bytes;
}

PageNeeds RequestScheduler::needs() const {
  PageNeeds wanted{executor_.cache().used(), 0};
  for (const ActiveRequest& request : running_) {
    wanted.written += request.context->main.pages_to_write(request.scheduled_tokens);
    wanted.pages += request.context->main.pages_to_append(
        request.scheduled_tokens, request.checkpoint(), executor_.limits().pass_tokens);
  }
  return wanted;
}

void RequestScheduler::trim_cache() {
  ContextCache::Active active{.may_overflow = may_overflow()};
  for (const auto& entry : requests_) {
    const ActiveRequest& request = *entry.second;
    if (!request.context) continue;
    active.bytes += request.context->main.bytes();
    active.pending_tokens += request.pending().size();
    if (!request.context->draft) continue;
    const KvShape& kv = engine_.draft_executor()->footprint().kv();
    active.draft_bytes += request.context->draft->bytes();
    active.most_draft_bytes +=
        kv.bytes(kv.sequence_pages(request.reply.history().size() + most_branches, most_branches));
  }
  cache_.trim(active);
}

}  // namespace spillway
