#include "engine/secondaries.hpp"

#include "pass/workspace.hpp"

namespace spillway {

namespace {

// One turn of a conversation, by which a device's gain in decoding is weighed against what it may
// cost a prompt.
constexpr uint64_t turn_prompt_tokens = 2048;
constexpr double turn_decode_passes = 256;
// Less would be within the error of the forecast.
constexpr double least_speedup = 1.02;
// A draft's passes wait for each other, so a slower card would slow them all.
constexpr double least_draft_speed = 0.8;

bool fits_on_main(Runtime& runtime, const Footprint& footprint, const Footprint* draft,
                  uint64_t context) {
  const Budgets budgets = runtime.budgets();
  const uint64_t tokens = std::min(runtime.pipeline().pass_tokens, context);
  uint64_t bytes = 0;
  for (const Footprint* model : {&footprint, draft}) {
    if (model == nullptr) continue;
    bytes += model->tiling().bytes +
             model
                 ->demand(model->workspace_bytes(chain_shape(tokens, 1, context)),
                          model->kv().sequence_pages(context, tokens))
                 .bytes;
  }
  return bytes <= budgets.device_bytes && !budgets.device_weights && !budgets.device_experts &&
         runtime.pipeline().draft_device.value_or(0) == 0;
}

// The time of a turn, on some of the devices.
class TurnForecast {
 public:
  TurnForecast(Runtime& runtime, const Footprint& footprint, const Footprint* draft,
               uint64_t context)
      : runtime_(runtime),
        footprint_(footprint),
        draft_bytes_(draft != nullptr ? draft->tiling().bytes : 0),
        limits_(footprint.limits(runtime.budgets(), runtime.pipeline().pass_tokens, context, {})),
        prompt_tokens_(std::min({turn_prompt_tokens, limits_.pass_tokens, limits_.context})),
        filled_(prompt_tokens_) {
    // A model that spills only beside a long context is judged there.
    Budgets alone = runtime.budgets();
    alone.secondary_bytes.clear();
    if (!plan(alone, prompt_tokens_).spills())
      filled_ = std::clamp(context, filled_, limits_.context);
  }

  const Limits& limits() const { return limits_; }

  double seconds(std::optional<size_t> without) const {
    Budgets budgets = runtime_.budgets();
    if (without) budgets.secondary_bytes[*without - 1] = 0;
    if (!without || budgets.secondary_bytes.size() > 1) {
      budgets.ram_bytes -= relay_bytes(runtime_, footprint_, limits_);
    }
    CostModel costs(footprint_.tiling().weights(), runtime_.bandwidths(), runtime_.cpu_share());
    if (costs.bandwidths.drive == 0) {
      costs.bandwidths.drive = runtime_.options().drive_bandwidth.value_or(usual_drive_bandwidth);
    }
    return costs.predict(plan(budgets, prompt_tokens_), prompt_tokens_).seconds +
           turn_decode_passes * costs.predict(plan(budgets, 1), 1).seconds;
  }

 private:
  Plan plan(const Budgets& budgets, uint64_t tokens) const {
    const Weights weights = footprint_.tiling().weights();
    const Demand demand = footprint_.chain_demand(tokens, filled_, limits_);
    return make_plan(weights,
                     footprint_.beside_secondary_workspaces(budgets, demand.workspace_bytes),
                     std::min(demand.bytes + draft_bytes_,
                              budgets.device_bytes - least_device_bytes(weights, budgets)));
  }

  Runtime& runtime_;
  const Footprint& footprint_;
  uint64_t draft_bytes_;
  Limits limits_;
  uint64_t prompt_tokens_;
  uint64_t filled_;
};

}  // namespace

uint64_t relay_bytes(Runtime& runtime, const Footprint& footprint, const Limits& limits) {
  return runtime.pages().footprint(
      Workspace(footprint, runtime.device().kernels, limits.largest).scratch);
}

void enlist_secondaries(Runtime& runtime, const Footprint& footprint, const Footprint* draft,
                        uint64_t context) {
  runtime.start_secondaries([&] { return fits_on_main(runtime, footprint, draft, context); });
  const auto secondaries = [&] { return runtime.budgets().secondary_bytes.size(); };
  if (runtime.devices_are_given() || secondaries() == 0) return;

  const TurnForecast turn(runtime, footprint, draft, context);
  const uint64_t buffers = footprint.fixed_bytes() + turn.limits().workspace_bytes;
  const uint64_t relay = relay_bytes(runtime, footprint, turn.limits());
  for (size_t index = secondaries(); index > 0; --index) {
    const Budgets budgets = runtime.budgets();
    if (const uint64_t room = budgets.secondary_bytes[index - 1]; room <= buffers) {
      runtime.leave_out(index, fmt::format("it has {} to spare, and a prompt's buffers take {}",
                                           binary_size(room), binary_size(buffers)));
    } else if (relay > budgets.ram_bytes / 4) {
      runtime.leave_out(index, fmt::format("activations would reach it through {} of the {} of RAM",
                                           binary_size(relay), binary_size(budgets.ram_bytes)));
    }
  }
  if (secondaries() > 0) runtime.bandwidths();
  for (size_t index = secondaries(); index > 0 && !runtime.pipeline().secondary_share; --index) {
    if (turn.seconds(index) >= least_speedup * turn.seconds(std::nullopt)) continue;
    const DeviceRates rates = runtime.bandwidths().of(index);
    runtime.leave_out(index,
                      fmt::format("with {:.3g} GB/s in its memory and {:.3g} GB/s over its link, "
                                  "it would not make this model faster",
                                  rates.device / 1e9, rates.link / 1e9));
  }
}

// There it leaves the main device's room to the KV cache, and needs no round trips.
size_t choose_draft_device(Runtime& runtime, const Footprint& draft, const Budgets& budgets) {
  const size_t devices = 1 + budgets.secondary_bytes.size();
  if (const auto asked = runtime.pipeline().draft_device) {
    if (*asked >= devices) {
      refuse("policies.draft.device is {}, and the devices in use are numbered from 0 to {}.",
             *asked, devices - 1);
    }
    return *asked;
  }
  for (size_t index = 1; index < devices; ++index) {
    const Bandwidths& rates = runtime.bandwidths();
    if (rates.of(index).device >= least_draft_speed * rates.device &&
        draft.tiling().bytes < budgets.secondary_bytes[index - 1] / 4) {
      return index;
    }
  }
  return 0;
}

}  // namespace spillway
