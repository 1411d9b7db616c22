// How much RAM idle conversations may take: what no weight wants, and what is worth more to them
// than to the weights. Pure functions, with `demand` as for `make_plan`.
#pragma once

#include "plan/cost_model.hpp"

namespace spillway {

// Under the plan that has all of the budgets.
uint64_t spare_ram(const Weights& weights, const Budgets& budgets, uint64_t demand);
// Beyond this there is no plan at all.
uint64_t most_spare_ram(const Weights& weights, const Budgets& budgets, uint64_t demand);

struct UsualConversation {
  uint64_t tokens = 0;
  uint64_t bytes = 0;        // of its state
  uint64_t pass_tokens = 0;  // of its prefill
};

// Up to a quarter of the budget, for as long as the prefill that more RAM saves in a turn takes
// longer than reading the weights that it displaces in each pass of that turn.
uint64_t ram_worth_keeping(const Weights& weights, const Budgets& budgets, uint64_t demand,
                           const CostModel& costs, const UsualConversation& conversation);

}  // namespace spillway
