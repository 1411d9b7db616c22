#include "engine/scheduler.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace spillway {

namespace {

using State = ActiveRequest::State;
using GroupId = std::pair<uint64_t, uint64_t>;

// A chat's next prompt repeats this one but for the last few tokens, which open the reply.
constexpr size_t reply_opening_tokens = 8;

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

size_t ActiveRequest::checkpoint() const {
  if (reply.generated() > 0 || !cache_scope) return 0;
  const size_t start = context->main.chain().size();
  const size_t end = less(reply.history().size(), reply_opening_tokens);
  for (const size_t length : {std::min(shared_prefix, end), end}) {
    if (length > start && length <= start + scheduled_tokens) return length;
  }
  return 0;
}

RequestScheduler::List& RequestScheduler::list_of(State state) {
  return state == State::running ? running_ : state == State::waiting ? waiting_ : paused_;
}

void RequestScheduler::move(List::iterator request, State state) {
  list_of(state).splice(list_of(state).end(), list_of(request->state), request);
  request->state = state;
}

void RequestScheduler::add(ActiveRequest request) {
  const RequestId id = request.reply.id();
  requests_[id] = waiting_.insert(waiting_.end(), std::move(request));
}

void RequestScheduler::remove(RequestId id) {
  const auto found = requests_.extract(id);
  if (found.empty()) return;
  const auto request = found.mapped();
  if (request->context && request->cache_scope) {
    prefixes_.add(*request->cache_scope, std::move(*request->context));
  }
  list_of(request->state).erase(request);
}

void RequestScheduler::set_paused(RequestId id, bool paused) {
  const auto found = requests_.find(id);
  if (found == requests_.end() || paused == (found->second->state == State::paused)) return;
  move(found->second, paused ? State::paused : State::waiting);
}

void RequestScheduler::fail_running(const std::string& error, bool retry_alone) {
  prefixes_ = {};
  for (const auto& entry : requests_) entry.second->context.reset();
  for (const bool shared = retry_alone && running_.size() > 1; shared && !running_.empty();) {
    running_.front().failed_at = running_.front().reply.generated();
    move(running_.begin(), State::waiting);
  }
  for (ActiveRequest& request : running_) request.reply.end(Ending::Reason::error, error);
}

void RequestScheduler::schedule_pass() {
  admit();
  trim_prefixes();
  const Limits& limits = executor_.limits();
  for (uint64_t tokens = executor_.most_tokens();;) {
    divide_tokens(tokens);
    const uint64_t bytes = bytes_wanted();
    const bool fits = bytes <= limits.cache_bytes;
    if (fits && tokens <= executor_.most_tokens(bytes)) return;
    // A span is cut short before anyone is preempted for it.
    if (tokens > limits.pass_tokens && (fits || prefixes_.size() == 0)) {
      tokens -= limits.pass_tokens;
    } else {
      free_some_cache();
    }
  }
}

uint64_t RequestScheduler::free_pages() const {
  return (executor_.limits().cache_bytes - bytes_wanted()) /
         std::max<uint64_t>(executor_.footprint().kv().pass_page_bytes(), 1);
}

std::vector<Context> RequestScheduler::snapshot() const {
  if (!std::ranges::all_of(running_, &ActiveRequest::in_prefill)) return {};
  std::vector<Context> contexts;
  for (const ActiveRequest& request : running_) {
    contexts.push_back(request.context->fork(request.context->main.chain().size()));
  }
  if (bytes_wanted() > executor_.limits().cache_bytes) return {};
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
// way if they must.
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
  uint64_t bytes = 0;
  std::map<GroupId, uint64_t> pending;
  bool full = false;
  for (const auto request : order) {
    // With a page to grow into, so that nobody is admitted only to be preempted at once.
    const uint64_t own_bytes =
        kv.bytes(kv.sequence_pages(request->reply.history().size() + SPW_PAGE_SLOTS, 1));
    if (request->state == State::waiting) {
      full = full || taken >= places || (taken > 0 && bytes + own_bytes > limits.cache_bytes);
      if (full || pending[group_of(*request)] >= most_tokens) continue;
      if (!request->context && !find_context(*request)) continue;
    }
    move(request, State::running);
    ++taken;
    bytes += own_bytes;
    pending[group_of(*request)] += request->pending().size();
  }
  while (running_.size() > places) move(std::prev(running_.end()), State::waiting);
}

// Gives it the longest prefix that its scope has computed. False if a longer one is on its way.
bool RequestScheduler::find_context(ActiveRequest& request) {
  // Logits are not kept, so the tokens that must give them are always computed.
  const auto tokens = request.reply.history().first(request.reply.first_output());
  const auto& scope = request.cache_scope;
  size_t held = scope ? prefixes_.longest(*scope, tokens) : 0;
  const Context* donor = nullptr;
  for (const ActiveRequest& other : running_) {
    const size_t shared = request.shares_cache_with(other) ? other.context->reusable(tokens) : 0;
    if (shared > held) std::tie(held, donor) = std::tuple(shared, &*other.context);
  }
  if (should_wait_for_prefix(request, tokens, held)) return false;

  const size_t seen = scope ? prefixes_.longest_text(*scope, tokens) : 0;
  request.shared_prefix = seen >= held + SPW_PAGE_SLOTS ? seen : 0;
  if (donor != nullptr) {
    request.context = donor->fork(held);
  } else if (held > 0) {
    request.context = prefixes_.take(*scope, tokens);
  } else {
    request.context = Context{Sequence(executor_.cache())};
    if (Executor* draft = engine_.draft_executor()) request.context->draft.emplace(draft->cache());
  }
  if (request.reply.generated() == 0) {
    request.reply.note_cached(held);
    cached_tokens_ += held;
  }
  return true;
}

// Another request is about to compute a page or more of the same text.
bool RequestScheduler::should_wait_for_prefix(const ActiveRequest& request,
                                              std::span<const Token> tokens, size_t held) {
  for (ActiveRequest& other : running_) {
    if (!request.shares_cache_with(other)) continue;
    const size_t shared = common_prefix(other.reply.history(), tokens);
    if (shared < held + SPW_PAGE_SLOTS || shared <= other.context->main.chain().size()) continue;
    if (other.shared_prefix <= other.context->main.chain().size() || shared < other.shared_prefix) {
      other.shared_prefix = shared;
    }
    return true;
  }
  return false;
}

// Everyone moves by a token. Prefill gets the rest: equally by client, then equally by group, and
// within a group by age.
void RequestScheduler::divide_tokens(uint64_t tokens) {
  std::map<uint64_t, uint64_t> clients;
  std::map<uint64_t, std::map<uint64_t, uint64_t>> groups;
  for (const ActiveRequest& request : running_) {
    clients[request.owner.client] += request.pending().size() - 1;
    groups[request.owner.client][request.owner.group] += request.pending().size() - 1;
  }
  cut_to_fair_shares(clients, tokens - running_.size());
  for (const auto& [client, share] : clients) cut_to_fair_shares(groups[client], share);
  // Beyond one for each request. A prompt that is scored has logits at every token.
  uint64_t outputs = executor_.limits().pass_outputs - running_.size();
  for (ActiveRequest& request : running_) {
    uint64_t& room = groups[request.owner.client][request.owner.group];
    request.scheduled_tokens = 1 + std::min(request.pending().size() - 1, room);
    request.scheduled_tokens -= less(request.scheduled_outputs(), outputs + 1);
    outputs -= less(request.scheduled_outputs(), 1);
    room -= request.scheduled_tokens - 1;
  }
}

void RequestScheduler::free_some_cache() {
  if (prefixes_.size() > 0) return prefixes_.drop_oldest();
  for (List* list : {&paused_, &waiting_}) {
    const auto holder = std::ranges::find_if(
        *list, [](const ActiveRequest& request) { return request.context.has_value(); });
    if (holder != list->end()) return holder->context.reset();
  }
  // One alone always fits, since the context is no longer than the cache.
  running_.back().context.reset();
  move(std::prev(running_.end()), State::waiting);
}

uint64_t RequestScheduler::bytes_wanted() const {
  PageCounts pages = executor_.cache().used();
  for (const ActiveRequest& request : running_) {
    pages += request.context->main.pages_to_append(request.scheduled_tokens, request.checkpoint(),
                                                   executor_.limits().pass_tokens);
  }
  return executor_.footprint().kv().bytes(pages);
}

// Idle contexts may fill memory that no weight wants, and beyond that only a little.
void RequestScheduler::trim_prefixes() {
  const Footprint& footprint = executor_.footprint();
  const uint64_t budget = executor_.memory().allowance().budgets.device_bytes;
  const uint64_t taken = footprint.tiling().bytes + executor_.limits().workspace_bytes;
  const uint64_t allowed = std::max(less(budget, taken) / 2, budget / 16);
  uint64_t active = 0;
  for (const auto& entry : requests_) {
    if (const auto& context = entry.second->context) active += context->main.bytes();
  }
  const auto idle_bytes = [&] {
    return less(footprint.kv().bytes(executor_.cache().used()), active);
  };
  while (prefixes_.size() > 0 && idle_bytes() > allowed) prefixes_.drop_oldest();
}

}  // namespace spillway
