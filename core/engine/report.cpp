#include "engine/engine.hpp"
#include "engine/stored_model.hpp"
#include "pass/executor.hpp"
#include "pass/steps.hpp"
#include "plan/typical_routing.hpp"

namespace spillway {

namespace {

Forecast forecast_of(const Runtime& runtime, const Plan& plan, const Prediction& prediction,
                     uint64_t buffer_bytes = 0, uint64_t overflow_bytes = 0) {
  Forecast forecast{prediction,    plan.weights, plan.main().ring,
                    plan.ram_ring, buffer_bytes, overflow_bytes};
  for (const uint64_t slots : plan.device_slots()) forecast.device_experts += slots;
  forecast.spills = plan.spills();
  for (size_t index = 1; index < plan.devices.size(); ++index) {
    forecast.secondary.push_back({runtime.device_number(index), runtime.device_name(index),
                                  plan.devices[index].weights, plan.devices[index].ring});
  }
  return forecast;
}

}  // namespace

std::vector<DeviceUse> Engine::devices() {
  const Plan& plan = executor_->memory().store().plan();
  const PassTotals& passes = totals();
  std::vector<DeviceUse> uses;
  for (const Device* device : runtime_->devices()) {
    const size_t index = uses.size();
    const uint64_t weights = index < plan.devices.size() ? plan.devices[index].weights : 0;
    uses.push_back({runtime_->device_number(index), runtime_->device_name(index), weights,
                    less(device->budget.leased(), weights), passes.secondary_traffic[index]});
    for (const Road road : {Road::device, Road::link}) {
      uses[0].traffic[road] += index == 0 ? passes.traffic[road] : -uses[index].traffic[road];
    }
  }
  return uses;
}

Report Engine::report() {
  ModelMemory& memory = executor_->memory();
  std::string names = runtime_->device_name(0);
  for (size_t index = 1; index <= memory.allowance().budgets.secondary_bytes.size(); ++index) {
    names += " and " + runtime_->device_name(index);
  }
  return {names,
          memory.allowance().budgets.device_is_cpu,
          memory.costs().bandwidths,
          footprint_->tiling().bytes,
          footprint_->tiling().tiles.size(),
          memory.store().experts(),
          executor_->limits().context,
          executor_->limits().resident_context,
          footprint_->kv().token_bytes(),
          executor_->limits().pass_tokens,
          executor_->most_tokens(),
          uses_draft_policy_ || draft_executor_ != nullptr,
          runtime_->left_out()};
}

Forecast Engine::forecast(uint64_t tokens) {
  return forecast_of(*runtime_, executor_->memory().store().plan(), executor_->prediction(tokens));
}

Forecast Engine::forecast(uint64_t tokens, uint64_t context, const Supposition& supposed) {
  ModelMemory& memory = executor_->memory();
  Budgets budgets = memory.allowance().budgets;
  Limits limits = executor_->limits();
  const uint64_t more_device = budgets.device_is_cpu ? supposed.more_ram : supposed.more_vram;
  budgets.device_bytes += more_device;
  limits.cache_bytes += more_device;
  budgets.ram_bytes += supposed.more_ram;
  Bandwidths bandwidths = memory.costs().bandwidths;
  for (const auto road : supposed.doubled) bandwidths.*road *= 2;
  std::optional<Model> shorter;
  if (!supposed.skipped.empty()) shorter.emplace(model()).remove_blocks(supposed.skipped);
  const Footprint footprint = shorter ? footprint_of(*shorter, *runtime_) : *footprint_;

  const Weights weights = footprint.tiling().weights();
  const uint64_t chunk = std::min(tokens, limits.pass_tokens);
  const KvLayout layout = footprint.chain_layout(chunk, context, limits);
  const uint64_t overflow = layout.ram * footprint.kv().pages[StateKind::full].bytes();
  budgets.ram_bytes -= overflow;
  Demand demand = footprint.chain_demand(chunk, context, limits);
  demand.bytes += draft_bytes_[0] + executor_->span_bytes(tokens);
  budgets = beside_draft(budgets, demand.workspace_bytes);
  Plan plan = memory.plan_for(weights, budgets, bandwidths, demand);
  if (supposed.typical_routing)
    plan.expert_weights = typical_use(plan.expert_weights, weights.experts);
  CostModel costs(weights, bandwidths, runtime_->cpu_share());
  costs.secondary_share = pipeline().secondary_share;
  costs.cpu_tokens = executor_->memory().allowance().cpu_tokens;
  const uint64_t kv_bytes = tokens == 1 ? footprint.kv().bytes(layout.device) : 0;
  return forecast_of(*runtime_, plan,
                     costs.predict(plan, tokens, context - tokens / 2, kv_bytes, overflow),
                     demand.bytes, overflow);
}

}  // namespace spillway
