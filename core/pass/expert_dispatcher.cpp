#include "pass/expert_dispatcher.hpp"

#include <algorithm>
#include <numeric>

#include "base/units.hpp"

namespace spillway {

namespace {

// A cache smaller than a layer takes it in several groups, whose tables wait in these.
constexpr size_t staged_tables = 16;

double clock_seconds() { return seconds_since(0); }

bool works_in_background(const KernelSet* kernels) {
  return kernels != nullptr && (kernels->describe().flags & SPW_DEVICE_EXPERTS_IN_BACKGROUND) != 0;
}

}  // namespace

ExpertDispatcher::ExpertDispatcher(Runtime& runtime, ModelMemory& memory)
    : runtime_(runtime),
      memory_(memory),
      store_(memory.store()),
      cache_(memory.experts()),
      device_(memory.device().kernels),
      cpu_works_in_background_(works_in_background(runtime.cpu())),
      spinning_(cpu_works_in_background_        ? runtime.cpu()
                : works_in_background(&device_) ? &device_
                                                : nullptr),
      split_(memory.costs(), store_.experts()),
      staged_tables_(device_, store_.devices().subspan(1)),
      routing_(device_, store_.devices().subspan(1)),
      routed_(device_),
      fetched_for_(store_.experts()) {
  const std::filesystem::path& path = runtime.options().routing;
  if (path.empty() || memory.allowance().role != Allowance::Role::main) return;
  if (store_.experts() == 0)
    refuse("this model has no routed experts, so there is no routing to record.");
  record_.emplace(path);
}

bool ExpertDispatcher::begin_pass() {
  if (store_.experts() == 0) return false;
  read_ahead_.reset();
  if (record_) record_->begin_pass();
  bool loaded = false;
  if (plan_number_ != memory_.plan_number()) {
    loaded = loader_.load([&](uint64_t done, uint64_t total) {
      runtime_.options().checkpoint();
      runtime_.options().progress("loading experts", done, total);
    });
    if (!sees_routing()) upload_whole_table();
    plan_number_ = memory_.plan_number();
  }
  loader_.go_on();
  return loaded;
}

void ExpertDispatcher::upload_whole_table() {
  std::vector<Parts> table(store_.experts());
  for (ExpertId id = 0; id < table.size(); ++id) table[id] = store_.slot(id, Tier::device).parts;
  device_.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, memory_.buffers().expert_table(),
                                            table.data(), table.size() * sizeof(Parts)));
  store_.device().link.finish();
}

void ExpertDispatcher::end_pass() {
  if (record_) record_->end_pass();
}

void ExpertDispatcher::run(const Program::Routed& stage, const Scratch& scratch,
                           ExpertTotals& experts, PassTotals& totals) {
  layer_ = &store_.weights().experts[stage.layer];
  ask_for_routing(stage);
  early_.start(stage, scratch.device);
  routed_.wait();
  count_demand();
  // A span's later chunks find what its first has brought.
  if (stage.first_token == 0) count_hits(experts, totals);
  start_reads(stage, experts);
  divide(stage);
  double cpu_seconds = 0;
  try {
    cpu_seconds = compute(stage, scratch, experts);
  } catch (...) {
    if (!for_cpu_.empty()) runtime_.cpu()->finish(SPW_QUEUE_COMPUTE);
    throw;
  }
  relay_.upload_cpu_results(for_cpu_);
  relay_.upload_results(scratch.device);
  split_.end_layer(clock_seconds(), cpu_seconds, waited_);
  totals.cpu_seconds += cpu_seconds;
  totals.traffic[Road::cpu] += for_cpu_.size() * layer_->bytes();
  early_.learn(stage.layer, demand_);
  if (record_) record_->add(stage.first_token, choices_, layer_->chosen);
  if (!stage.more_chunks) ++steps_;
}

// A prompt's experts go past exclusive caches, where keeping each would take another down to RAM.
ExpertCache::Stay ExpertDispatcher::choose_stay(const Program::Routed& stage) const {
  using enum ExpertCache::Stay;
  if (!stage.in_span && !is_wide()) return kept;
  if (reads_experts()) return stage.in_span ? passing_layer : passing;
  const bool has_room = cache_.spare_slots(layer_->first) > layer_->count;
  return cache_.exclusive(layer_->first) && has_room ? passing_layer : kept;
}

// All of the layer's misses go out together, before anything else is queued.
void ExpertDispatcher::start_reads(const Program::Routed& stage, ExpertTotals& experts) {
  stay_ = choose_stay(stage);
  cache_.begin_step(*layer_, chosen_, stay_);
  if (!stage.more_chunks) read_ahead_.settle(*layer_, experts);
  if (passing()) return;
  for (const ExpertId id : chosen_) {
    if (arrived(id, Tier::device) || arrived(id, Tier::ram)) continue;
    // In a cache that is smaller than the layer, the rest follow as slots come free.
    cache_.read(id, Priority::needed, false);
  }
}

void ExpertDispatcher::begin_split() {
  links_.clear();
  for (Device* device : store_.devices()) {
    links_.push_back(
        {device->link.copies().unreached(), store_.device_slots(layer_->first, links_.size())});
  }
  split_.begin_layer(*layer_, clock_seconds(), links_, cache_.swap_share(), is_wide());
}

// Those that are still on the drive come last, each by the road on which it is then soonest done.
void ExpertDispatcher::divide(const Program::Routed& stage) {
  const bool by_share = memory_.costs().cpu_share.has_value();
  const auto at_hand = [&](const WantedExpert& expert) {
    return by_share || expert.on_device || arrived(expert.id, Tier::ram);
  };
  const auto unread = std::stable_partition(wanted_.begin(), wanted_.end(), at_hand);
  begin_split();
  const auto shared = wanted_.begin() +
                      static_cast<ptrdiff_t>(split_.split(
                          {wanted_.begin(), unread}, stage.cpu != nullptr, wanted_.end() - unread));
  for_cpu_.clear();
  left_[Tier::device].clear();
  PerDevice<uint64_t> late;
  for (auto expert = wanted_.begin(); expert != wanted_.end(); ++expert) {
    const bool on_cpu = expert < unread ? expert >= shared
                                        : stage.cpu != nullptr && split_.give_late_to_cpu(*expert);
    (on_cpu ? for_cpu_ : left_[Tier::device]).push_back(expert->id);
    if (on_cpu || expert->on_device) continue;
    store_.aim(expert->id, split_.choose_device(*layer_, expert->tokens, late));
    const size_t device = store_.device_of(expert->id);
    if (expert < shared) {
      split_.note_copy(expert->id, *layer_, device, expert->tokens);
    } else {
      ++late[device];
    }
  }
  left_[Tier::ram] = for_cpu_;
}

// One round, unless some are still being read or a cache is smaller than the layer.
double ExpertDispatcher::compute(const Program::Routed& stage, const Scratch& scratch,
                                 ExpertTotals& experts) {
  double cpu_seconds = 0;
  device_groups_ = 0;
  waited_ = false;
  for (bool first = true; !left_[Tier::device].empty() || !left_[Tier::ram].empty();
       first = false) {
    if (passing()) sweep(stage);
    take_arrived(Tier::ram);
    const bool on_cpu = !group_[Tier::ram].empty();
    // The CPU goes last where it would keep this thread busy.
    if (on_cpu && cpu_works_in_background_) start_on_cpu(stage, scratch.cpu);
    take_arrived(Tier::device);
    // The main device goes last, since the others' results have further to go.
    for (size_t device = store_.devices().size(); device-- > 0;) {
      run_on_device(stage, device, device > 0 ? stage.secondary[device].scratch : scratch.device);
    }
    if (first) follow_advice(stage, experts);
    if (on_cpu) {
      if (!cpu_works_in_background_) start_on_cpu(stage, scratch.cpu);
      runtime_.cpu()->finish(SPW_QUEUE_COMPUTE);
      cpu_seconds += seconds_since(cpu_start_ns_);
      store_.release(group_[Tier::ram], Tier::ram);
    } else if (group_[Tier::device].empty()) {
      wait_for_one();
      waited_ = true;
    }
  }
  if (passing()) sweep(stage);
  if (stay_ == ExpertCache::Stay::passing_layer) fetch_next_layer(stage);
  return cpu_seconds;
}

// While this layer computes, if the caches can spare the slots. Else it takes this layer's own, and
// crosses the link during attention.
void ExpertDispatcher::fetch_next_layer(const Program::Routed& stage) {
  const ExpertLayer* next = next_layer(stage);
  if (next == nullptr || advice_.certain == 0) return;
  if (reads_experts() || cache_.spare_slots(next->first) <= layer_->count + next->count) {
    if (stage.more_chunks) return;
    cache_.begin_step(*next, {}, stay_);
  }
  fetch_ahead(*next, advice_);
}

const ExpertLayer* ExpertDispatcher::next_layer(const Program::Routed& stage) const {
  return stage.layer + 1 < store_.weights().experts.size() ? layer_ + 1 : nullptr;
}

// Later layers are read whole if this one was nearly all chosen.
void ExpertDispatcher::sweep(const Program::Routed& stage) {
  std::optional<ExpertId> onward;
  if (memory_.policy() != nullptr && 10 * chosen_.size() >= 9 * size_t{layer_->count}) {
    onward = layer_->first + (stage.more_chunks ? 0 : layer_->count);
  }
  read_ahead_.sweep(*layer_, left_[Tier::device], onward, stage.in_span);
}

void ExpertDispatcher::take_arrived(Tier tier) {
  cache_.bring(tier, left_[tier]);
  group_[tier].clear();
  std::erase_if(left_[tier], [&](ExpertId id) {
    const bool there = arrived(id, tier);
    if (there) group_[tier].push_back(id);
    return there;
  });
}

void ExpertDispatcher::wait_for_one() {
  // Threads that spin for more work would hold up those that read.
  if (spinning_ != nullptr) spinning_->run({}, {});
  for (const Tier tier : {Tier::ram, Tier::device}) {
    for (const ExpertId id : left_[tier]) {
      if (store_.holds(id, tier)) return store_.pin({&id, 1}, tier);
    }
  }
  cache_.wait_for_slots(left_[Tier::device].empty() ? layer_->first : left_[Tier::device][0]);
}

// The whole layer waits for this, and a second copy would cost as much as the first.
void ExpertDispatcher::ask_for_routing(const Program::Routed& stage) {
  const spw_operand& choices = stage.device->operands[SPW_EXPERTS_CHOICES];
  const spw_operand& in = stage.device->operands[SPW_EXPERTS_IN];
  const uint64_t count = choices.rows * choices.columns;
  const uint64_t gap = static_cast<std::byte*>(in.data) - static_cast<std::byte*>(choices.data);
  const bool shared = stage.cpu != nullptr || stage.relayed_outputs != nullptr;
  const uint64_t bytes = shared ? gap + in.rows * in.stride : count * sizeof(uint32_t);
  std::byte* const place = routing_.download(choices.data, bytes, routed_);
  choices_ = {reinterpret_cast<const uint32_t*>(place), count};
  relay_.begin_layer(stage, *layer_, choices_, shared ? place + gap : nullptr);
  if (stage.cpu == nullptr) return;
  stage.cpu->operands[SPW_EXPERTS_CHOICES].data = place;
  stage.cpu->operands[SPW_EXPERTS_IN].data = place + gap;
}

void ExpertDispatcher::count_demand() {
  demand_.assign(layer_->count, 0);
  for (const uint32_t choice : choices_) {
    if (choice >= layer_->count)
      fail("layer {} chose expert {} of {}.", layer_->layer, choice, layer_->count);
    ++demand_[choice];
  }
  wanted_.clear();
  chosen_.clear();
  for (uint32_t index = 0; index < layer_->count; ++index) {
    if (demand_[index] == 0) continue;
    const ExpertId id = chosen_.emplace_back(layer_->first + index);
    wanted_.push_back({id, demand_[index], arrived(id, Tier::device), store_.device_of(id)});
  }
}

void ExpertDispatcher::count_hits(ExpertTotals& experts, PassTotals& totals) const {
  experts.touched.resize(store_.experts());
  for (const auto& [id, tokens, on_device, device] : wanted_) {
    const bool hit = on_device && fetched_for_[id] != steps_;
    const bool cached = hit || ((on_device || arrived(id, Tier::ram)) && !read_ahead_.awaits(id));
    ++experts.chosen;
    experts.hits += hit ? 1 : 0;
    experts.fetched_ahead += on_device && !hit ? 1 : 0;
    experts.ram_hits += cached && !hit ? 1 : 0;
    experts.touched[id] = true;
    totals.bytes[hit ? Tier::device : cached ? Tier::ram : Tier::storage] += layer_->bytes();
    totals.traffic[Road::device] += hit ? layer_->bytes() : 0;
    totals.secondary_traffic[device][Road::device] += hit && device > 0 ? layer_->bytes() : 0;
  }
}

void ExpertDispatcher::fill_table(std::span<Parts> table, std::span<const ExpertId> group,
                                  Tier tier) const {
  std::ranges::fill(table, Parts{});
  for (const ExpertId id : group) table[id - layer_->first] = store_.slot(id, tier).parts;
}

void ExpertDispatcher::run_on_device(const Program::Routed& stage, size_t device,
                                     std::span<std::byte> scratch) {
  std::vector<ExpertId>& group = one_devices_;
  group.clear();
  std::ranges::copy_if(group_[Tier::device], std::back_inserter(group),
                       [&](ExpertId id) { return store_.device_of(id) == device; });
  if (group.empty()) return;
  KernelSet& kernels = store_.devices()[device]->kernels;
  const uint64_t table_bytes = layer_->count * sizeof(Parts);
  auto* tables = reinterpret_cast<Parts*>(staged_tables_.reserve(staged_tables * table_bytes));
  if (device_groups_ > 0 && device_groups_ % staged_tables == 0) {
    for (Device* each : store_.devices()) each->kernels.finish(SPW_QUEUE_COMPUTE);
  }
  const std::span table(tables + device_groups_++ % staged_tables * layer_->count, layer_->count);
  fill_table(table, group, Tier::device);
  const spw_operation operation =
      (device > 0 ? stage.secondary[device].operation : stage.device)->view();
  if (device > 0) relay_.send_input(device);
  kernels.copy(SPW_QUEUE_COMPUTE,
               make_copy(SPW_COPY_TO_DEVICE, operation.operands[SPW_EXPERTS_TABLE].data,
                         table.data(), table_bytes));
  store_.pin(group, Tier::device);
  kernels.run({&operation, 1}, scratch);
  store_.release(group, Tier::device);
  if (device > 0) relay_.download_results(device, group);
}

void ExpertDispatcher::start_on_cpu(const Program::Routed& stage, std::span<std::byte> scratch) {
  store_.pin(group_[Tier::ram], Tier::ram);
  cpu_start_ns_ = now_ns();
  cpu_table_.resize(layer_->count);
  fill_table(cpu_table_, group_[Tier::ram], Tier::ram);
  stage.cpu->operands[SPW_EXPERTS_TABLE].data = cpu_table_.data();
  const spw_operation operation = stage.cpu->view();
  runtime_.cpu()->run({&operation, 1}, scratch);
}

void ExpertDispatcher::follow_advice(const Program::Routed& stage, ExpertTotals& experts) {
  const ExpertLayer* next = next_layer(stage);
  const Plan& plan = store_.plan();
  early_.collect(stage, reads_experts());
  const auto is_unread = [&](ExpertId id) {
    return store_.holds(id, Tier::ram) && !arrived(id, Tier::ram);
  };
  advice_ = cache_.advisor().advise(
      {.first = layer_->first,
       .count = layer_->count,
       .next_count = next != nullptr ? next->count : 0,
       .chosen = layer_->chosen,
       .tokens = static_cast<uint32_t>(choices_.size() / layer_->chosen),
       .demand = demand_.data(),
       .likely = early_.likely().data(),
       .likely_count = early_.likely().size(),
       .device_slots = store_.slot_indices(Tier::device),
       .host_slots = store_.slot_indices(Tier::ram),
       .device_slot_count = store_.all_device_slots(),
       .host_slot_count = std::reduce(plan.ram_slots.begin(), plan.ram_slots.end()),
       .guesses = early_.guesses().data(),
       .guess_count = early_.guesses().size(),
       .drive_depth = static_cast<uint32_t>(std::ranges::count_if(chosen_, is_unread)),
       .link_depth = static_cast<uint32_t>(split_.copies_queued())});
  // The next layer must not cross the link whole, since the CPU will compute a part of it.
  if (stage.cpu != nullptr && is_wide()) advice_.certain = 0;
  if (passing()) return;
  read_ahead_.guess(*layer_, advice_.read, experts);
  if (next != nullptr) fetch_ahead(*next, advice_);
  fetch_ahead(*layer_, advice_);
}

// Those that are on the device already are named too, so that they do not make way for the others.
void ExpertDispatcher::fetch_ahead(const ExpertLayer& layer, const ExpertAdvisor::Advice& advice) {
  const std::span<const ExpertId> advised = advice.fetch;
  const auto in_layer = [&](ExpertId id) { return id - layer.first < layer.count; };
  ahead_.clear();
  for (const ExpertId id : advised) {
    if (in_layer(id) && store_.holds(id, Tier::device) && std::ranges::count(ahead_, id) == 0)
      ahead_.push_back(id);
  }
  const size_t present = ahead_.size();
  PerDevice<uint64_t> queued;
  for (size_t i = 0; i < advised.size(); ++i) {
    const ExpertId id = advised[i];
    if (!in_layer(id) || std::ranges::find(ahead_, id) != ahead_.end()) continue;
    // The sweep decides how far a prompt's reads run ahead.
    if (passing() && !store_.holds(id, Tier::ram)) continue;
    size_t device = split_.choose_device(layer, choices_.size() / layer.count + 1, queued);
    if (store_.device_slots(id, device) == 0) device = 0;
    if (i < advice.certain ||
        (arrived(id, Tier::ram) && split_.link_has_time(queued[device], layer, device))) {
      store_.aim(id, device);
      ++queued[device];
      ahead_.push_back(id);
    }
  }
  if (ahead_.size() == present) return;
  cache_.bring_ahead(ahead_);
  for (const ExpertId id : std::span(ahead_).subspan(present)) {
    if (!store_.holds(id, Tier::device)) continue;
    split_.note_copy(id, layer, store_.device_of(id));
    fetched_for_[id] = steps_ + 1;
  }
}

}  // namespace spillway
