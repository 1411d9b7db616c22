#include "engine/expert_dispatcher.hpp"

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
      cache_(memory.experts()),
      device_(runtime.device()),
      host_works_in_background_(
          runtime.host() != nullptr &&
          (runtime.host()->describe().flags & SPW_DEVICE_EXPERTS_IN_BACKGROUND) != 0),
      split_(memory.allowance().roads, runtime.host_share(), cache_.size()),
      device_table_(device_, expert_table_bytes(cache_.layers())),
      staged_tables_(device_),
      routing_(device_),
      guessing_(device_),
      routed_(device_),
      guessed_(device_),
      fetched_for_(cache_.size()) {}

bool ExpertDispatcher::prepare() {
  traffic_ = {};
  if (cache_.size() == 0 || plan_number_ == memory_.plan_number()) return false;
  device_table_.resize(expert_table_bytes(cache_.layers()));
  const uint64_t bytes = cache_.unloaded_bytes();
  if (bytes > 0) {
    cache_.load([&](uint64_t done) {
      runtime_.options().checkpoint();
      runtime_.options().progress("loading experts", done, bytes);
    });
  }
  if (!memory_.store().plan().caches_experts()) upload_whole_table();
  plan_number_ = memory_.plan_number();
  return bytes > 0;
}

void ExpertDispatcher::upload_whole_table() {
  std::vector<Addresses> table(cache_.size());
  for (ExpertId id = 0; id < table.size(); ++id) table[id] = cache_.parts(Tier::device, id);
  device_.finish(SPW_QUEUE_COPY);
  device_.copy(SPW_QUEUE_COMPUTE,
               make_copy(SPW_COPY_TO_DEVICE, device_table(), table.data(), device_table_.size()));
  device_.finish(SPW_QUEUE_COMPUTE);
}

void ExpertDispatcher::run(const Program::Routed& stage, const Scratch& scratch,
                           ExpertTotals& totals) {
  layer_ = &cache_.layers()[stage.layer];
  ask_for_routing(stage);
  ask_for_guesses(stage, scratch.device);
  routed_.wait();
  count_demand(totals);
  split_.begin_layer(*layer_, clock_seconds(), cache_.copies_under_way());
  const size_t for_device = split_.split(wanted_, stage.host != nullptr);
  ids_.clear();
  for (const WantedExpert& expert : wanted_) {
    if (ids_.size() < for_device && !expert.on_device) split_.note_copy(expert.id, layer_->bytes());
    ids_.push_back(expert.id);
  }
  cache_.begin_step(ids_);
  const auto for_host = std::span(ids_).subspan(for_device);
  // The host goes last where it would keep this thread busy, or a read could evict its experts.
  const bool host_first =
      host_works_in_background_ && cache_.holds_all(Tier::host) && !for_host.empty();
  if (host_first) start_on_host(stage, for_host, scratch.host);
  try {
    run_on_device(stage, std::span(ids_).first(for_device), scratch.device);
    follow_advice(stage);
  } catch (...) {
    if (host_first) finish_on_host();
    throw;
  }
  const double host_seconds =
      host_first ? finish_on_host() : run_on_host(stage, for_host, scratch.host);
  upload_results(stage, for_host);
  split_.end_layer(clock_seconds(), host_seconds);
  traffic_.host_seconds += host_seconds;
  traffic_.traffic[Road::host] += for_host.size() * layer_->bytes();
  ++steps_;
}

// The whole layer waits for this, and a second copy would cost as much as the first.
void ExpertDispatcher::ask_for_routing(const Program::Routed& stage) {
  const spw_operand& choices = stage.device->operands[SPW_EXPERTS_CHOICES];
  const spw_operand& in = stage.device->operands[SPW_EXPERTS_IN];
  const uint64_t count = choices.rows * choices.columns;
  const uint64_t gap = static_cast<std::byte*>(in.data) - static_cast<std::byte*>(choices.data);
  const uint64_t bytes =
      stage.host != nullptr ? gap + in.rows * in.stride : count * sizeof(uint32_t);
  std::byte* const place = routing_.download(choices.data, bytes, routed_);
  choices_ = {reinterpret_cast<const uint32_t*>(place), count};
  if (stage.host == nullptr) return;
  stage.host->operands[SPW_EXPERTS_CHOICES].data = place;
  stage.host->operands[SPW_EXPERTS_IN].data = place + gap;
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

void ExpertDispatcher::count_demand(ExpertTotals& totals) {
  demand_.assign(layer_->count, 0);
  for (const uint32_t choice : choices_) {
    if (choice >= layer_->count)
      fail("layer {} chose expert {} of {}.", layer_->layer, choice, layer_->count);
    ++demand_[choice];
  }
  wanted_.clear();
  totals.touched.resize(cache_.size());
  for (uint32_t index = 0; index < layer_->count; ++index) {
    if (demand_[index] == 0) continue;
    const ExpertId id = layer_->first + index;
    const bool on_device = cache_.holds(Tier::device, id);
    const bool hit = on_device && fetched_for_[id] != steps_;
    wanted_.push_back({id, demand_[index], on_device});
    ++totals.chosen;
    totals.hits += hit ? 1 : 0;
    totals.fetched_ahead += on_device && !hit ? 1 : 0;
    totals.touched[id] = true;
    const bool in_ram = on_device || cache_.holds(Tier::host, id);
    traffic_.bytes[hit ? Tier::device : in_ram ? Tier::host : Tier::storage] += layer_->bytes();
    traffic_.traffic[Road::device] += hit ? layer_->bytes() : 0;
  }
}

void ExpertDispatcher::fill_table(std::span<Addresses> table, Tier tier,
                                  std::span<const ExpertId> ids) const {
  std::ranges::fill(table, Addresses{});
  for (const ExpertId id : ids) table[id - layer_->first] = cache_.parts(tier, id);
}

void ExpertDispatcher::run_on_device(const Program::Routed& stage, std::span<const ExpertId> ids,
                                     std::span<std::byte> scratch) {
  const uint64_t table_bytes = layer_->count * sizeof(Addresses);
  auto* tables = reinterpret_cast<Addresses*>(staged_tables_.reserve(staged_tables * table_bytes));
  const spw_operation operation = stage.device->view();
  for (size_t groups = 0; !ids.empty(); ++groups) {
    const auto group = ids.first(cache_.bring(Tier::device, ids));
    if (groups > 0 && groups % staged_tables == 0) device_.finish(SPW_QUEUE_COMPUTE);
    const std::span table(tables + groups % staged_tables * layer_->count, layer_->count);
    fill_table(table, Tier::device, group);
    device_.copy(SPW_QUEUE_COMPUTE,
                 make_copy(SPW_COPY_TO_DEVICE, operation.operands[SPW_EXPERTS_TABLE].data,
                           table.data(), table_bytes));
    cache_.begin_use(group);
    device_.run({&operation, 1}, scratch);
    cache_.end_use();
    ids = ids.subspan(group.size());
  }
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
  const ExpertLayer* next = stage.layer + 1 < cache_.layers().size() ? layer_ + 1 : nullptr;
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
    if (in_layer(id) && cache_.holds(Tier::device, id)) add_once(ahead_, id);
  }
  const size_t present = ahead_.size();
  for (size_t i = 0; i < advised.size(); ++i) {
    const ExpertId id = advised[i];
    if (!in_layer(id) || std::ranges::find(ahead_, id) != ahead_.end()) continue;
    const uint64_t queued = (ahead_.size() - present) * layer.bytes();
    if (i < advice.certain_count ||
        (cache_.holds(Tier::host, id) && split_.link_has_time(queued, layer.bytes()))) {
      ahead_.push_back(id);
    }
  }
  if (ahead_.size() == present) return;
  const size_t count = cache_.bring_ahead(ahead_);
  for (size_t i = present; i < count; ++i) {
    split_.note_copy(ahead_[i], layer.bytes());
    fetched_for_[ahead_[i]] = steps_ + 1;
  }
}

void ExpertDispatcher::start_on_host(const Program::Routed& stage, std::span<const ExpertId> ids,
                                     std::span<std::byte> scratch) {
  host_start_ns_ = now_ns();
  host_table_.resize(layer_->count);
  fill_table(host_table_, Tier::host, ids);
  stage.host->operands[SPW_EXPERTS_TABLE].data = host_table_.data();
  const spw_operation operation = stage.host->view();
  runtime_.host()->run({&operation, 1}, scratch);
}

double ExpertDispatcher::finish_on_host() {
  runtime_.host()->finish(SPW_QUEUE_COMPUTE);
  return seconds_since(host_start_ns_);
}

double ExpertDispatcher::run_on_host(const Program::Routed& stage, std::span<const ExpertId> ids,
                                     std::span<std::byte> scratch) {
  double seconds = 0;
  while (!ids.empty()) {
    const auto group = ids.first(cache_.bring(Tier::host, ids));
    start_on_host(stage, group, scratch);
    seconds += finish_on_host();
    ids = ids.subspan(group.size());
  }
  return seconds;
}

// Each copy waits its turn on the busy link, so evenly spaced rows go together.
void ExpertDispatcher::upload_results(const Program::Routed& stage, std::span<const ExpertId> ids) {
  if (ids.empty()) return;
  rows_.clear();
  for (size_t row = 0; row < choices_.size(); ++row) {
    if (std::ranges::find(ids, layer_->first + choices_[row]) != ids.end()) rows_.push_back(row);
  }
  const spw_operand& from = stage.host->operands[SPW_EXPERTS_OUT];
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

ExpertTraffic ExpertDispatcher::take_traffic() {
  const ExpertCache::Moved moved = cache_.take_moved();
  traffic_.traffic[Road::link] = moved.copied;
  traffic_.traffic[Road::drive] = moved.read;
  traffic_.read_seconds = moved.read_seconds;
  return traffic_;
}

}  // namespace spillway
