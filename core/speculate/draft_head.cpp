#include "speculate/draft_head.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/units.hpp"

namespace spillway {

namespace {

constexpr uint64_t head_pass_tokens = 64;
// Trained heads are right about this often, and only a trial can tell more.
constexpr double hoped_for_hits = 0.8;
constexpr double least_hoped_for_gain = 1.1;
constexpr double shortest_rest_seconds = 30;
constexpr double longest_rest_seconds = 3600;
constexpr double rest_for_each_second_of_loading = 100;

}  // namespace

DraftHead::DraftHead(Runtime& runtime, Footprint footprint, DriveQueue& drive, Budgets& main)
    : runtime_(runtime), footprint_(std::move(footprint)), drive_(drive) {
  const ResidentDraft resident = footprint_.as_draft(main);
  whole_ = resident.plan;
  Budgets& budgets = allowance_.budgets;
  budgets = resident.budgets;
  budgets.ram_ring = whole_.ram_ring;
  budgets.ram_experts = 0;
  const uint64_t weights = resident.device_bytes;
  const uint64_t ram = resident.ram_bytes + most_requests * HeadContext::most_states *
                                                footprint_.model().hidden_state_width() *
                                                sizeof(float);
  if (weights >= budgets.device_bytes || ram > main.ram_bytes / 8) {
    refuse("the draft head needs {} of the device's {} and {} of the {} of RAM, which is too much.",
           binary_size(weights), binary_size(main.device_bytes), binary_size(ram),
           binary_size(main.ram_bytes));
  }
  const uint64_t context = HeadContext::most_tokens + most_branches;
  Limits& limits = allowance_.limits;
  limits = footprint_.limits(budgets, head_pass_tokens, context, {weights});
  const KvShape& kv = footprint_.kv();
  limits.cache_bytes = std::min(
      limits.cache_bytes, most_requests * kv.bytes(kv.sequence_pages(context, head_pass_tokens)));
  most_bytes_ = weights + footprint_.demand(limits.workspace_bytes, {}).bytes + limits.cache_bytes;
  main.ram_bytes -= ram;
  runtime.device().budget.dismiss_draft = [this] {
    if (!running_ && executor_) rest();
  };
}

DraftHead::~DraftHead() {
  runtime_.device().budget.dismiss_draft = nullptr;
  unload();
}

double DraftHead::main_seconds(Executor& main, uint64_t tokens, uint64_t head_bytes) const {
  const Footprint& footprint = main.footprint();
  const Demand demand = footprint.demand(footprint.workspace_bytes(chain_shape(tokens, tokens, 1)),
                                         main.cache().used());
  const Plan plan =
      make_plan(footprint.tiling().weights(), main.memory().budgets_beside(demand.workspace_bytes),
                demand.bytes + head_bytes);
  return main.memory().costs_with_drive().predict(plan, tokens, 0, demand.kv_bytes).seconds;
}

bool DraftHead::has_room(Executor& main) const {
  return main.footprint().kv().bytes(main.cache().layout().leased()) + most_bytes_ <=
         main.limits().cache_bytes;
}

// The forecast counts the further experts that a second token needs, and the weights displaced.
bool DraftHead::may_pay(Executor& main) {
  if (!has_room(main)) return false;
  if (runtime_.pipeline().draft_head) return true;
  const double alone = main_seconds(main, 1, 0);
  const double own = CostModel(footprint_.tiling().weights(), main.memory().costs().bandwidths, 0)
                         .predict(whole_, 1, 0, 0)
                         .seconds;
  rent_ = std::max(1 - alone / main_seconds(main, 1, whole_.main().bytes()), 0.0);
  return (1 + hoped_for_hits) * alone >
         least_hoped_for_gain * (main_seconds(main, 2, whole_.main().bytes()) + own);
}

bool DraftHead::wants_states(Executor& main, uint64_t request) {
  if (!welcome_) {
    if (seconds_since(rest_start_ns_) < rest_seconds_) return false;
    welcome_ = may_pay(main);
    rest_start_ns_ = now_ns();
    rest_seconds_ = std::max(rest_seconds_, shortest_rest_seconds);
  }
  return welcome_ && (contexts_.contains(request) || contexts_.size() < most_requests);
}

void DraftHead::add_states(uint64_t request, size_t position, std::span<const float> states) {
  contexts_.try_emplace(request, footprint_.model().hidden_state_width())
      .first->second.add_states(position, states);
}

HeadContext* DraftHead::context_of(uint64_t request) {
  const auto found = contexts_.find(request);
  return found != contexts_.end() ? &found->second : nullptr;
}

void DraftHead::load() {
  const uint64_t start_ns = now_ns();
  Executor& executor = executor_.emplace(runtime_, footprint_, drive_, allowance_);
  Sequence sequence(executor.cache());
  const Token token = 0;
  const std::vector<float> state(footprint_.model().hidden_state_width());
  executor.run({.feeds = {{&sequence, {&token, 1}, 1}}, .received = state});
  load_seconds_ = seconds_since(start_ns);
  debug("loaded the draft head in {:.2f} s", load_seconds_);
}

void DraftHead::run(Executor& main, const std::function<void(Executor&)>& use) {
  if (!has_room(main)) return rest();
  running_ = true;
  try {
    if (!executor_) load();
    use(executor_.value());
  } catch (const Failure& failure) {
    warn("going on without the draft head for a while: {}", failure.what());
    rest();
  } catch (...) {
    running_ = false;
    unload();
    throw;
  }
  running_ = false;
}

void DraftHead::unload() {
  contexts_.clear();
  executor_.reset();
  runtime_.device().budget.release_draft();
}

void DraftHead::rest() {
  unload();
  welcome_ = false;
  rest_start_ns_ = now_ns();
  rest_seconds_ = std::max(std::min(2 * rest_seconds_, longest_rest_seconds),
                           rest_for_each_second_of_loading * load_seconds_);
  debug("the draft head rests for {:.0f} s", rest_seconds_);
}

}  // namespace spillway
