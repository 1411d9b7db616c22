#include "pass/expert_dispatcher.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace spillway {

namespace {

// A cache smaller than a layer takes it in several groups, whose tables wait in these.
constexpr size_t staged_tables = 16;

double clock_seconds() { return seconds_since(0); }

void add_once(std::vector<ExpertId>& ids, ExpertId id) {
  if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
}

}  // namespace

ExpertDispatcher::ExpertDispatcher(Runtime& runtime, ModelMemory& memory)
    : runtime_(runtime),
      memory_(memory),
      store_(memory.store()),
      cache_(memory.experts()),
      device_(runtime.device().kernels),
      cpu_works_in_background_(runtime.cpu() != nullptr && (runtime.cpu()->describe().flags &
                                                            SPW_DEVICE_EXPERTS_IN_BACKGROUND) != 0),
      split_(memory.costs(), store_.experts()),
      staged_tables_(device_),
      routing_(device_),
      guessing_(device_),
      routed_(device_),
      guessed_(device_),
      fetched_for_(store_.experts()) {}

bool ExpertDispatcher::prepare() {
  if (store_.experts() == 0 || plan_number_ == memory_.plan_number()) return false;
  const bool loaded = cache_.load([&](uint64_t done, uint64_t total) {
    runtime_.options().checkpoint();
    runtime_.options().progress("loading experts", done, total);
  });
  if (!store_.plan().caches_experts()) {
    std::vector<Parts> table(store_.experts());
    for (ExpertId id = 0; id < table.size(); ++id) table[id] = store_.slot(id, Tier::device).parts;
    device_.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, memory_.expert_table(),
                                              table.data(), table.size() * sizeof(Parts)));
    store_.device().link.finish();
  }
  plan_number_ = memory_.plan_number();
  return loaded;
}

void ExpertDispatcher::run(const Program::Routed& stage, const Scratch& scratch,
                           ExpertTotals& experts, PassTotals& totals) {
  layer_ = &store_.weights().experts[stage.layer];
  ask_for_routing(stage);
  ask_for_guesses(stage, scratch.device);
  routed_.wait();
  count_demand(experts, totals);
  split_.begin_layer(*layer_, clock_seconds(), store_.device().link.copies().unreached());
  const size_t for_device = split_.split(wanted_, stage.cpu != nullptr);
  ids_.clear();
  for (const WantedExpert& expert : wanted_) {
    if (ids_.size() < for_device && !expert.on_device) split_.note_copy(expert.id, *layer_);
    ids_.push_back(expert.id);
  }
  cache_.begin_step(ids_);
  const auto for_cpu = std::span(ids_).subspan(for_device);
  left_[Tier::ram].assign(for_cpu.begin(), for_cpu.end());
  left_[Tier::device].assign(ids_.data(), for_cpu.data());
  double cpu_seconds = 0;
  try {
    cpu_seconds = compute(stage, scratch);
  } catch (...) {
    if (!for_cpu.empty()) runtime_.cpu()->finish(SPW_QUEUE_COMPUTE);
    throw;
  }
  upload_results(stage, for_cpu);
  split_.end_layer(clock_seconds(), cpu_seconds);
  totals.cpu_seconds += cpu_seconds;
  totals.traffic[Road::cpu] += for_cpu.size() * layer_->bytes();
  ++steps_;
}

// One round, unless some are still being read or a cache is smaller than the layer.
double ExpertDispatcher::compute(const Program::Routed& stage, const Scratch& scratch) {
  double cpu_seconds = 0;
  device_groups_ = 0;
  for (bool first = true; !left_[Tier::device].empty() || !left_[Tier::ram].empty();
       first = false) {
    take_arrived(Tier::ram);
    const bool on_cpu = !group_[Tier::ram].empty();
    // The CPU goes last where it would keep this thread busy.
    if (on_cpu && cpu_works_in_background_) start_on_cpu(stage, scratch.cpu);
    take_arrived(Tier::device);
    if (!group_[Tier::device].empty()) run_on_device(stage, scratch.device);
    if (first) follow_advice(stage);
    if (on_cpu) {
      if (!cpu_works_in_background_) start_on_cpu(stage, scratch.cpu);
      runtime_.cpu()->finish(SPW_QUEUE_COMPUTE);
      cpu_seconds += seconds_since(cpu_start_ns_);
      store_.release(group_[Tier::ram], Tier::ram);
    } else if (group_[Tier::device].empty()) {
      wait_for_one();
    }
  }
  return cpu_seconds;
}

void ExpertDispatcher::take_arrived(Tier tier) {
  cache_.bring(tier, left_[tier]);
  group_[tier].clear();
  std::erase_if(left_[tier], [&](ExpertId id) {
    const bool arrived = store_.holds(id, tier) && store_.slot(id, tier).ready();
    if (arrived) group_[tier].push_back(id);
    return arrived;
  });
}

void ExpertDispatcher::wait_for_one() {
  for (const Tier tier : {Tier::ram, Tier::device}) {
    for (const ExpertId id : left_[tier]) {
      if (store_.holds(id, tier)) return store_.pin({&id, 1}, tier);
    }
  }
  cache_.wait_for_slots(layer_->first);
}

// The whole layer waits for this, and a second copy would cost as much as the first.
void ExpertDispatcher::ask_for_routing(const Program::Routed& stage) {
  const spw_operand& choices = stage.device->operands[SPW_EXPERTS_CHOICES];
  const spw_operand& in = stage.device->operands[SPW_EXPERTS_IN];
  const uint64_t count = choices.rows * choices.columns;
  const uint64_t gap = static_cast<std::byte*>(in.data) - static_cast<std::byte*>(choices.data);
  const uint64_t bytes =
      stage.cpu != nullptr ? gap + in.rows * in.stride : count * sizeof(uint32_t);
  std::byte* const place = routing_.download(choices.data, bytes, routed_);
  choices_ = {reinterpret_cast<const uint32_t*>(place), count};
  if (stage.cpu == nullptr) return;
  stage.cpu->operands[SPW_EXPERTS_CHOICES].data = place;
  stage.cpu->operands[SPW_EXPERTS_IN].data = place + gap;
}

void ExpertDispatcher::ask_for_guesses(const Program::Routed& stage, std::span<std::byte> scratch) {
  guesses_ = {};
  if (stage.look_ahead.empty()) return;
  device_.run(stage.look_ahead, scratch);
  const spw_operand& guesses = stage.look_ahead.back().operands[SPW_ROUTE_CHOICES];
  const uint64_t count = guesses.rows * guesses.columns;
  const std::byte* place = guessing_.download(guesses.data, count * sizeof(uint32_t), guessed_);
  guesses_ = {reinterpret_cast<const uint32_t*>(place), count};
}

void ExpertDispatcher::count_demand(ExpertTotals& experts, PassTotals& totals) {
  demand_.assign(layer_->count, 0);
  for (const uint32_t choice : choices_) {
    if (choice >= layer_->count)
      fail("layer {} chose expert {} of {}.", layer_->layer, choice, layer_->count);
    ++demand_[choice];
  }
  wanted_.clear();
  experts.touched.resize(store_.experts());
  for (uint32_t index = 0; index < layer_->count; ++index) {
    if (demand_[index] == 0) continue;
    const ExpertId id = layer_->first + index;
    const bool on_device = store_.holds(id, Tier::device);
    const bool hit = on_device && fetched_for_[id] != steps_;
    wanted_.push_back({id, demand_[index], on_device});
    ++experts.chosen;
    experts.hits += hit ? 1 : 0;
    experts.fetched_ahead += on_device && !hit ? 1 : 0;
    experts.touched[id] = true;
    const bool in_ram = on_device || store_.holds(id, Tier::ram);
    totals.bytes[hit ? Tier::device : in_ram ? Tier::ram : Tier::storage] += layer_->bytes();
    totals.traffic[Road::device] += hit ? layer_->bytes() : 0;
  }
}

void ExpertDispatcher::fill_table(std::span<Parts> table, Tier tier) const {
  std::ranges::fill(table, Parts{});
  for (const ExpertId id : group_[tier]) table[id - layer_->first] = store_.slot(id, tier).parts;
}

void ExpertDispatcher::run_on_device(const Program::Routed& stage, std::span<std::byte> scratch) {
  const uint64_t table_bytes = layer_->count * sizeof(Parts);
  auto* tables = reinterpret_cast<Parts*>(staged_tables_.reserve(staged_tables * table_bytes));
  if (device_groups_ > 0 && device_groups_ % staged_tables == 0) device_.finish(SPW_QUEUE_COMPUTE);
  const std::span table(tables + device_groups_++ % staged_tables * layer_->count, layer_->count);
  fill_table(table, Tier::device);
  const spw_operation operation = stage.device->view();
  device_.copy(SPW_QUEUE_COMPUTE,
               make_copy(SPW_COPY_TO_DEVICE, operation.operands[SPW_EXPERTS_TABLE].data,
                         table.data(), table_bytes));
  store_.pin(group_[Tier::device], Tier::device);
  device_.run({&operation, 1}, scratch);
  store_.release(group_[Tier::device], Tier::device);
}

void ExpertDispatcher::start_on_cpu(const Program::Routed& stage, std::span<std::byte> scratch) {
  store_.pin(group_[Tier::ram], Tier::ram);
  cpu_start_ns_ = now_ns();
  cpu_table_.resize(layer_->count);
  fill_table(cpu_table_, Tier::ram);
  stage.cpu->operands[SPW_EXPERTS_TABLE].data = cpu_table_.data();
  const spw_operation operation = stage.cpu->view();
  runtime_.cpu()->run({&operation, 1}, scratch);
}

// Every token's first choice, then every token's second.
void ExpertDispatcher::list_likely(const ExpertLayer& next) {
  if (guesses_.empty()) return;
  guessed_.wait();
  for (size_t rank = 0; rank < next.chosen; ++rank) {
    for (size_t i = rank; i < guesses_.size(); i += next.chosen) {
      if (guesses_[i] < next.count) add_once(likely_, next.first + guesses_[i]);
    }
  }
}

void ExpertDispatcher::follow_advice(const Program::Routed& stage) {
  PrefetchPolicy* policy = memory_.policy();
  if (policy == nullptr) return;
  const ExpertLayer* next =
      stage.layer + 1 < store_.weights().experts.size() ? layer_ + 1 : nullptr;
  likely_.clear();
  if (next != nullptr) list_likely(*next);
  spw_routing routing{sizeof routing, layer_->first,
                      layer_->count,  next != nullptr ? next->count : 0,
                      layer_->chosen, static_cast<uint32_t>(choices_.size() / layer_->chosen),
                      demand_.data(), likely_.data(),
                      likely_.size()};
  advised_.resize(routing.count + routing.next_count);
  spw_expert_advice advice{.size = sizeof advice, .fetch = advised_.data()};
  cache_.show(routing, advice);
  policy->advise_experts(routing, advice);
  if (next != nullptr) fetch_ahead(*next, advice);
  fetch_ahead(*layer_, advice);
}

// Those that are on the device already are named too, so that they do not make way for the others.
void ExpertDispatcher::fetch_ahead(const ExpertLayer& layer, const spw_expert_advice& advice) {
  const auto advised = std::span(advised_).first(std::min(advice.fetch_count, advised_.size()));
  const auto in_layer = [&](ExpertId id) { return id - layer.first < layer.count; };
  ahead_.clear();
  for (const ExpertId id : advised) {
    if (in_layer(id) && store_.holds(id, Tier::device)) add_once(ahead_, id);
  }
  const size_t present = ahead_.size();
  for (size_t i = 0; i < advised.size(); ++i) {
    const ExpertId id = advised[i];
    if (!in_layer(id) || std::ranges::find(ahead_, id) != ahead_.end()) continue;
    if (i < advice.certain_count ||
        (store_.holds(id, Tier::ram) && split_.link_has_time(ahead_.size() - present, layer))) {
      ahead_.push_back(id);
    }
  }
  if (ahead_.size() == present) return;
  cache_.bring_ahead(ahead_);
  for (const ExpertId id : std::span(ahead_).subspan(present)) {
    if (!store_.holds(id, Tier::device)) continue;
    split_.note_copy(id, layer);
    fetched_for_[id] = steps_ + 1;
  }
}

// Each copy waits its turn on the busy link, so evenly spaced rows go together.
void ExpertDispatcher::upload_results(const Program::Routed& stage, std::span<const ExpertId> ids) {
  if (ids.empty()) return;
  rows_.clear();
  for (size_t row = 0; row < choices_.size(); ++row) {
    if (std::ranges::find(ids, layer_->first + choices_[row]) != ids.end()) rows_.push_back(row);
  }
  const spw_operand& from = stage.cpu->operands[SPW_EXPERTS_OUT];
  auto* const to = static_cast<std::byte*>(stage.device->operands[SPW_EXPERTS_OUT].data);
  for (size_t first = 0, end = 1; first < rows_.size(); first = end++) {
    const size_t spacing = end < rows_.size() ? rows_[end] - rows_[first] : 1;
    while (end < rows_.size() && rows_[end] - rows_[end - 1] == spacing) ++end;
    const uint64_t offset = rows_[first] * from.stride;
    device_.copy(
        SPW_QUEUE_COMPUTE,
        make_copy(SPW_COPY_TO_DEVICE, to + offset, static_cast<std::byte*>(from.data) + offset,
                  from.stride, end - first, spacing * from.stride, spacing * from.stride));
  }
}

}  // namespace spillway
