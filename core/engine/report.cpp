#include "engine/engine.hpp"
#include "engine/stored_model.hpp"
#include "pass/executor.hpp"
#include "pass/steps.hpp"

namespace spillway {

namespace {

Forecast forecast_of(const Plan& plan, const Prediction& prediction, uint64_t buffer_bytes) {
  Forecast forecast{prediction, plan.weights, plan.device_ring, plan.ram_ring, buffer_bytes};
  for (const uint64_t slots : plan.device_slots) forecast.device_experts += slots;
  forecast.spills = plan.spills();
  return forecast;
}

}  // namespace

Report Engine::report() {
  ModelMemory& memory = executor_->memory();
  return {runtime_->device().kernels.describe().name,
          memory.allowance().budgets.device_is_cpu,
          memory.costs().bandwidths,
          footprint_->tiling().bytes,
          footprint_->tiling().tiles.size(),
          memory.store().experts(),
          executor_->limits().context,
          footprint_->kv().token_bytes(),
          executor_->limits().pass_tokens,
          executor_->most_tokens(),
          uses_draft_policy_ || draft_executor_ != nullptr};
}

Forecast Engine::forecast(uint64_t tokens) {
  return forecast_of(executor_->memory().store().plan(), executor_->prediction(tokens), 0);
}

Forecast Engine::forecast(uint64_t tokens, uint64_t context, const Supposition& supposed) {
  ModelMemory& memory = executor_->memory();
  Budgets budgets = memory.allowance().budgets;
  budgets.device_bytes += budgets.device_is_cpu ? supposed.more_ram : supposed.more_vram;
  budgets.ram_bytes += supposed.more_ram;
  Bandwidths bandwidths = memory.costs().bandwidths;
  for (const auto road : supposed.doubled) bandwidths.*road *= 2;
  std::optional<Model> shorter;
  if (!supposed.skipped.empty()) shorter.emplace(model()).remove_blocks(supposed.skipped);
  const Footprint footprint =
      shorter ? footprint_of(*shorter, runtime_->device().kernels, pipeline()) : *footprint_;

  const Weights weights = footprint.tiling().weights();
  Demand demand =
      footprint.chain_demand(std::min(tokens, executor_->limits().pass_tokens), context);
  demand.bytes += draft_bytes_ + executor_->span_bytes(tokens);
  const Plan plan = memory.plan_for(weights, budgets, bandwidths, demand);
  const CostModel costs(weights, bandwidths, runtime_->cpu_share());
  return forecast_of(
      plan, costs.predict(plan, tokens, context - tokens / 2, tokens == 1 ? demand.kv_bytes : 0),
      demand.bytes);
}

}  // namespace spillway
