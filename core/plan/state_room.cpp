#include "plan/state_room.hpp"

#include "base/units.hpp"

namespace spillway {

namespace {

constexpr double passes_per_turn = 256;

}  // namespace

uint64_t spare_ram(const Weights& weights, const Budgets& budgets, uint64_t demand) {
  const Plan plan = make_plan(weights, budgets, demand);
  uint64_t taken = plan.ram_ring + ExpertPools(weights.experts).bytes(Tier::ram, plan.ram_slots);
  for (size_t id = 0; id < weights.tiles.size(); ++id) {
    if (plan.placements[id].tier == Tier::ram) taken += budgets.ram_footprint(weights.tiles[id]);
  }
  return less(budgets.ram_bytes,
              taken + (budgets.device_is_cpu ? demand + plan.main().bytes() : 0));
}

uint64_t most_spare_ram(const Weights& weights, const Budgets& budgets, uint64_t demand) {
  const uint64_t device = budgets.device_is_cpu ? demand + least_device_bytes(weights, budgets) : 0;
  return less(budgets.ram_bytes, device + least_ram_bytes(weights, budgets));
}

uint64_t ram_worth_keeping(const Weights& weights, const Budgets& budgets, uint64_t demand,
                           const CostModel& costs, const UsualConversation& conversation) {
  const uint64_t step = budgets.ram_bytes / 32;
  const uint64_t most = std::min(8 * step, most_spare_ram(weights, budgets, demand));
  if (step == 0 || conversation.bytes == 0) return 0;
  const Plan whole = make_plan(weights, budgets, demand);
  const double prefill_seconds =
      costs.predict(whole, conversation.pass_tokens, conversation.tokens / 2).seconds *
      static_cast<double>(spw::divide_up(conversation.tokens, conversation.pass_tokens));
  const double saved_by_step =
      prefill_seconds * static_cast<double>(step) / static_cast<double>(conversation.bytes);

  uint64_t bytes = 0;
  for (double pass_seconds = costs.predict(whole, 1).seconds; bytes + step <= most; bytes += step) {
    Budgets smaller = budgets;
    smaller.ram_bytes -= bytes + step;
    const Plan plan = make_plan(weights, smaller, demand);
    // A forecast takes milliseconds, and a request waits for this.
    const double slower = plan == whole ? pass_seconds : costs.predict(plan, 1).seconds;
    // The conversation that was used n turns ago comes next in about one turn of n.
    const auto age = static_cast<double>(spw::divide_up(bytes + step, conversation.bytes));
    if (saved_by_step / age <= passes_per_turn * (slower - pass_seconds)) break;
    pass_seconds = slower;
  }
  return bytes;
}

}  // namespace spillway
