#include "engine/generator.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "engine/roster.hpp"
#include "engine/speculator.hpp"

namespace spillway {

class Generator::State {
 public:
  explicit State(Engine& owner) : engine(owner), roster(owner), speculator_(owner) {}

  void run_pass();

  Engine& engine;
  Roster roster;
  GeneratorTotals totals;
  RequestId next_id = 1;

 private:
  std::vector<Draft> make_drafts(uint64_t free_pages);
  // Samples along the tree for as long as it holds the sample. Returns how many branches held.
  uint64_t follow(Job& job, const Draft& draft, uint64_t first_output);

  Speculator speculator_;
};

// One for each job that reaches the end of its history in this pass, in their order.
std::vector<Draft> Generator::State::make_drafts(uint64_t free_pages) {
  std::vector<Draft> drafts;
  uint64_t tokens = 0;
  for (Job& job : roster.running()) {
    tokens += job.share;
    if (job.share < job.pending().size()) continue;
    drafts.push_back({job.reply.history(), job.reply.generated(), &job.reply.sampling(),
                      job.reply.tokens_left() - 1,
                      job.context->draft ? &*job.context->draft : nullptr});
  }
  if (speculator_.enabled()) {
    const Limits& limits = engine.runner().limits();
    // Each tree may begin a page of its own.
    const uint64_t slots = less(free_pages, drafts.size()) * SPW_PAGE_SLOTS;
    speculator_.propose(
        drafts, tokens,
        std::min({limits.pass_tokens - tokens, limits.pass_outputs - drafts.size(), slots}));
  }
  return drafts;
}

void Generator::State::run_pass() {
  const uint64_t start_ns = now_ns();
  Runner& runner = engine.runner();
  const std::vector<Draft> drafts = make_drafts(roster.arrange_pass());
  totals.cached_tokens = roster.cached_tokens();

  Pass pass;
  uint64_t prompt_tokens = 0;
  auto draft = drafts.begin();
  for (Job& job : roster.running()) {
    Feed& feed = pass.feeds.emplace_back(Feed{&job.context->main, job.pending().first(job.share)});
    feed.checkpoint = job.checkpoint();
    if (job.share == job.pending().size()) {
      feed.chain_outputs = 1;
      feed.branches = draft++->branches;
    }
    if (job.reply.generated() == 0 || job.pending().size() > 1) prompt_tokens += job.share;
  }
  const RunnerTotals before = runner.totals();
  runner.run(pass);

  uint64_t output = 0;
  uint64_t accepted = 0;
  uint64_t generated = 0;
  draft = drafts.begin();
  auto feed = pass.feeds.begin();
  for (Job& job : roster.running()) {
    const uint64_t outputs = feed++->outputs();
    if (outputs == 0) continue;
    const uint64_t had = job.reply.generated();
    accepted += follow(job, *draft, output);
    generated += job.reply.generated() - had;
    totals.drafted_tokens += draft++->branches.size();
    output += outputs;
  }
  const bool typical = prompt_tokens == 0 && runner.totals().steady_passes > before.steady_passes;
  speculator_.end_round(
      accepted, typical ? std::optional(runner.totals().seconds - before.seconds) : std::nullopt);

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

uint64_t Generator::State::follow(Job& job, const Draft& draft, uint64_t first_output) {
  std::vector<int32_t> path;
  std::vector<Token> truth;
  try {
    for (int32_t at = -1;; path.push_back(at)) {
      truth.push_back(job.reply.advance(engine.runner().logits(first_output + 1 + at)));
      const auto child = std::ranges::find_if(draft.branches, [&](const Branch& branch) {
        return branch.parent == at && branch.token == truth.back();
      });
      if (job.reply.ended() || child == draft.branches.end()) break;
      at = static_cast<int32_t>(child - draft.branches.begin());
    }
  } catch (const Failure& failure) {
    // Logits that cannot be sampled end only their own request, and leave nothing to reuse.
    job.reply.end(Ending::Reason::error, failure.what());
    job.context->main.truncate(0);
    return 0;
  }
  job.context->main.keep(path);
  speculator_.learn(draft, truth);
  return path.size();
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
  const uint64_t vocabulary = engine.stored().model.vocabulary();
  const auto check_token = [&](Token token) {
    if (static_cast<uint64_t>(token) >= vocabulary) {
      refuse("the model has no token {}: it has {}.", token, vocabulary);
    }
  };
  std::ranges::for_each(request.prompt, check_token);
  for (const auto& entry : request.sampling.logit_bias) check_token(entry.first);
}

RequestId Generator::submit(Request request) {
  check(request);
  const Engine& engine = state_->engine;
  state_->roster.add(
      Reply(state_->next_id, std::move(request), engine.tokenizer(), engine.context()));
  return state_->next_id++;
}

void Generator::cancel(RequestId request) { state_->roster.remove(request); }
size_t Generator::running() const { return state_->roster.running().size(); }
size_t Generator::waiting() const { return state_->roster.waiting().size(); }
const GeneratorTotals& Generator::totals() const { return state_->totals; }

std::vector<Output> Generator::step() {
  Roster& roster = state_->roster;
  std::vector<Output> outputs;
  const auto collect = [&](std::list<Job>& jobs) {
    for (auto job = jobs.begin(); job != jobs.end();) {
      Reply& reply = job++->reply;
      if (auto output = reply.take_output()) outputs.push_back(std::move(*output));
      if (reply.ended()) roster.remove(reply.id());
    }
  };
  // Those that asked for no tokens.
  collect(roster.waiting());
  if (idle()) return outputs;
  try {
    state_->run_pass();
  } catch (const std::bad_alloc&) {
    roster.end_running("out of memory.");
  } catch (const std::exception& failure) {
    roster.end_running(failure.what());
  }
  collect(roster.running());
  return outputs;
}

}  // namespace spillway
