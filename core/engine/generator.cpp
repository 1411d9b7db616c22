#include "engine/generator.hpp"

#include <algorithm>
#include <numeric>

#include "base/units.hpp"
#include "engine/scheduler.hpp"
#include "speculate/speculator.hpp"

namespace spillway {

namespace {

struct PassAbandoned {};

}  // namespace

class Generator::State {
 public:
  explicit State(Engine& owner)
      : engine(owner),
        scheduler(owner),
        speculator_(owner.runtime(), owner.executor(), owner.draft_executor(), owner.draft_head(),
                    owner.tokenizer(), owner.uses_draft_policy()) {}

  ~State() {
    if (engine.draft_head() != nullptr) engine.draft_head()->forget_all();
  }

  void remove(RequestId request);
  void run_pass(const Wanted& wanted);
  void checkpoint();

  Engine& engine;
  RequestScheduler scheduler;
  GeneratorTotals totals;
  RequestId next_id = 1;
  std::vector<PromptProgress> prompts_in_pass;  // as they will be at its end

 private:
  void run_scheduled_pass();
  std::vector<Draft> make_drafts(uint64_t free_pages);
  // Samples along the tree for as long as it holds the sample. Returns the branches that held.
  std::vector<int32_t> follow(ActiveRequest& request, const Draft& draft, uint64_t first_output);
  // Of the tokens that a feed has added to its sequence's chain.
  void hand_states_to_head(RequestId request, const Pass& pass, const Feed& feed,
                           std::span<const int32_t> path);

  Speculator speculator_;
  // Both are empty unless a pass is in progress and can be abandoned.
  std::vector<Context> snapshot_;
  Wanted wanted_;
};

// One for each request that reaches the end of its history in this pass, in their order.
std::vector<Draft> Generator::State::make_drafts(uint64_t free_pages) {
  std::vector<Draft> drafts;
  uint64_t tokens = 0;
  uint64_t outputs = 0;
  for (ActiveRequest& request : scheduler.running()) {
    tokens += request.scheduled_tokens;
    outputs += request.scheduled_outputs();
    if (request.scheduled_tokens < request.pending().size()) continue;
    drafts.push_back({request.reply.history(), request.reply.generated(), &request.reply.sampling(),
                      less(request.reply.tokens_left(), 1),
                      request.context->draft ? &*request.context->draft : nullptr,
                      request.reply.forced_tokens(), request.reply.id()});
  }
  const Limits& limits = engine.executor().limits();
  // Each tree may begin a page of its own.
  const uint64_t slots = less(free_pages, drafts.size()) * SPW_PAGE_SLOTS;
  speculator_.propose(
      drafts, tokens,
      std::min({less(limits.pass_tokens, tokens), limits.pass_outputs - outputs, slots}));
  return drafts;
}

void Generator::State::run_pass(const Wanted& wanted) {
  try {
    scheduler.schedule_pass();
    totals.cached_from = scheduler.cached_tokens();
    totals.cached_tokens =
        std::reduce(totals.cached_from.values.begin(), totals.cached_from.values.end());
    if (wanted) snapshot_ = scheduler.snapshot();
    if (!snapshot_.empty()) wanted_ = wanted;
    run_scheduled_pass();
  } catch (const PassAbandoned&) {
    scheduler.roll_back(std::move(snapshot_));
  } catch (const std::bad_alloc&) {
    scheduler.fail_running("out of memory.");
  } catch (const Failure& failure) {
    ++totals.failed_passes;
    // It may have needed a weight that cannot be read, and that only one of them has chosen.
    scheduler.fail_running(failure.what(), failure.status() == SPW_FAILED);
  } catch (const std::exception& failure) {
    scheduler.fail_running(failure.what());
  }
  prompts_in_pass.clear();
  snapshot_.clear();
  wanted_ = {};
}

void Generator::State::checkpoint() {
  const auto is_wanted = [&](const ActiveRequest& request) { return wanted_(request.reply.id()); };
  if (wanted_ && std::ranges::none_of(scheduler.running(), is_wanted)) throw PassAbandoned();
}

void Generator::State::run_scheduled_pass() {
  const uint64_t start_ns = now_ns();
  Executor& executor = engine.executor();
  const std::vector<Draft> drafts = make_drafts(scheduler.free_pages());

  Pass pass;
  std::vector<size_t> lengths;  // of the histories before it
  uint64_t prompt_tokens = 0;
  auto draft = drafts.begin();
  for (ActiveRequest& request : scheduler.running()) {
    Feed& feed = pass.feeds.emplace_back(
        Feed{&request.context->main, request.pending().first(request.scheduled_tokens)});
    lengths.push_back(request.reply.history().size());
    feed.checkpoint = request.checkpoint();
    feed.chain_outputs = request.scheduled_outputs();
    if (request.scheduled_tokens == request.pending().size()) feed.branches = draft++->branches;
    if (request.in_prefill()) prompt_tokens += request.scheduled_tokens;
    if (const uint64_t held = feed.sequence->chain().size(); request.reply.generated() == 0) {
      prompts_in_pass.push_back(
          {request.reply.id(), lengths.back(), held, held + request.scheduled_tokens});
    }
  }
  const PassTotals before = executor.totals();
  executor.run(pass);

  uint64_t output = 0;
  uint64_t accepted = 0;
  uint64_t generated = 0;
  draft = drafts.begin();
  auto feed = pass.feeds.begin();
  for (ActiveRequest& request : scheduler.running()) {
    const bool reached_end = request.pending().empty();
    const uint64_t scored = feed->chain_outputs - (reached_end ? 1 : 0);
    const uint64_t had = request.reply.generated();
    const Draft* const own = reached_end ? &*draft++ : nullptr;
    std::vector<int32_t> path;
    try {
      for (uint64_t i = 0; i < scored; ++i) request.reply.score(executor.logits(output + i));
      if (own != nullptr && !request.reply.ended()) path = follow(request, *own, output + scored);
    } catch (const Failure& failure) {
      // Logits that cannot be sampled end only their own request, and leave nothing to reuse.
      request.reply.end(Ending::Reason::error, failure.what());
      request.context->main.truncate(0);
    }
    if (!request.reply.ended()) hand_states_to_head(request.reply.id(), pass, *feed, path);
    accepted += path.size();
    generated += request.reply.generated() - had;
    totals.drafted_tokens += feed->branches.size();
    output += feed++->outputs();
  }
  feed = pass.feeds.begin();
  auto length = lengths.begin();
  for (ActiveRequest& request : scheduler.running()) {
    scheduler.keep_progress(request, feed++->checkpoint, *length++);
    request.context->main.end_pass();
  }
  const bool typical = prompt_tokens == 0 && executor.totals().steady_passes > before.steady_passes;
  speculator_.end_round(
      accepted, typical ? std::optional(executor.totals().seconds - before.seconds) : std::nullopt);

  totals.prompt_tokens += prompt_tokens;
  totals.generated_tokens += generated;
  totals.accepted_tokens += accepted;
  if (prompt_tokens > 0) {
    totals.prompt_seconds += seconds_since(start_ns);
  } else {
    totals.decode_seconds += seconds_since(start_ns);
    totals.decode_tokens += generated;
    ++totals.decode_passes;
  }
}

std::vector<int32_t> Generator::State::follow(ActiveRequest& request, const Draft& draft,
                                              uint64_t first_output) {
  std::vector<int32_t> path;
  std::vector<Token> truth;
  for (int32_t at = -1;; path.push_back(at)) {
    truth.push_back(request.reply.advance(engine.executor().logits(first_output + 1 + at)));
    const auto child = std::ranges::find_if(draft.branches, [&](const Branch& branch) {
      return branch.parent == at && branch.token == truth.back();
    });
    if (request.reply.ended() || child == draft.branches.end()) break;
    at = static_cast<int32_t>(child - draft.branches.begin());
  }
  request.context->main.accept(path);
  speculator_.learn(draft, truth);
  return path;
}

void Generator::State::hand_states_to_head(RequestId request, const Pass& pass, const Feed& feed,
                                           std::span<const int32_t> path) {
  Executor& executor = engine.executor();
  DraftHead* const head = engine.draft_head();
  if (head == nullptr || !head->wants_states(executor, request)) return;
  uint64_t from_end = 0;
  uint64_t tokens = 0;
  for (const Feed& other : pass.feeds) {
    tokens += other.tokens();
    if (&other > &feed) from_end += other.tokens();
  }
  // A span's last chunk has an unknown part of each of several feeds.
  const uint64_t kept = executor.kept_states();
  if (kept == 0 || (kept < tokens && pass.feeds.size() > 1)) return;
  const uint64_t count = std::min(
      {feed.chain.size(), kept - from_end - feed.branches.size(), HeadContext::recalled_tokens});
  std::vector<float> states;
  executor.read_hidden_states(from_end + feed.branches.size(), count, states);
  for (const int32_t branch : path) {
    executor.read_hidden_states(from_end + feed.branches.size() - 1 - branch, 1, states);
  }
  head->add_states(request, feed.sequence->chain().size() - path.size() - count, states);
}

void Generator::State::remove(RequestId request) {
  scheduler.remove(request);
  if (engine.draft_head() != nullptr) engine.draft_head()->forget(request);
}

Generator::Generator(Engine& engine) : state_(std::make_unique<State>(engine)) {}
Generator::~Generator() = default;

void Generator::check(const Request& request) const {
  const Engine& engine = state_->engine;
  request.sampling.validate();
  if (request.prompt.empty()) refuse("the prompt is empty.");
  if (request.prompt.size() > engine.context()) {
    refuse("the prompt has {} tokens, and the context holds {}. Shorten it, or raise the context.",
           request.prompt.size(), engine.context());
  }
  const uint64_t vocabulary = engine.model().vocabulary();
  const auto check_token = [&](Token token) {
    if (static_cast<uint64_t>(token) >= vocabulary) {
      refuse("the model has no token {}: it has {}.", token, vocabulary);
    }
  };
  std::ranges::for_each(request.prompt, check_token);
  for (const auto& entry : request.sampling.logit_bias) check_token(entry.first);
}

RequestId Generator::submit(Request request, Owner owner) {
  check(request);
  const Engine& engine = state_->engine;
  request.sampling.suppressed = engine.sampling_defaults().suppressed;
  std::optional<std::string> scope = std::move(request.cache_scope);
  state_->scheduler.add(
      {Reply(state_->next_id, std::move(request), engine.tokenizer(), engine.context()), owner,
       std::move(scope)});
  return state_->next_id++;
}

void Generator::cancel(RequestId request) { state_->remove(request); }
void Generator::set_paused(RequestId request, bool paused) {
  state_->scheduler.set_paused(request, paused);
}
void Generator::checkpoint() const { state_->checkpoint(); }
size_t Generator::paused() const { return state_->scheduler.paused().size(); }
size_t Generator::running() const { return state_->scheduler.running().size(); }
size_t Generator::waiting() const { return state_->scheduler.waiting().size(); }
const GeneratorTotals& Generator::totals() const { return state_->totals; }

std::vector<PromptProgress> Generator::prompt_progress() const {
  std::vector<PromptProgress> prompts = state_->prompts_in_pass;
  for (PromptProgress& prompt : prompts) {
    const auto in_pass = static_cast<double>(prompt.processed - prompt.before_pass);
    prompt.processed = prompt.before_pass +
                       static_cast<uint64_t>(in_pass * state_->engine.executor().pass_progress());
  }
  return prompts;
}

std::vector<Output> Generator::step() { return step({}); }

std::vector<Output> Generator::step(const Wanted& wanted) {
  RequestScheduler& scheduler = state_->scheduler;
  std::vector<Output> outputs;
  const auto collect = [&](RequestScheduler::List& requests) {
    for (auto request = requests.begin(); request != requests.end();) {
      Reply& reply = request++->reply;
      if (auto output = reply.take_output()) outputs.push_back(std::move(*output));
      if (reply.ended()) state_->remove(reply.id());
    }
  };
  // Those that asked for no tokens.
  collect(scheduler.waiting());
  if (idle()) return outputs;
  state_->run_pass(wanted);
  collect(scheduler.running());
  state_->totals.state_bytes = scheduler.state_bytes();
  state_->engine.remember_experts(60);
  return outputs;
}

}  // namespace spillway
