#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/units.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "engine/engine.hpp"
#include "figures.hpp"
#include "imagined_machine.hpp"
#include "terminal.hpp"
#include "text/json.hpp"

namespace spillway::cli {

namespace {

// What a machine makes of passes of some size.
struct Outlook {
  Plan plan;
  Demand demand;
  Prediction prediction;
  double tokens_per_second = 0;
};

Outlook look_ahead(Engine& engine, const Allowance& machine, uint64_t tokens, uint64_t context) {
  const Footprint& footprint = engine.runner().footprint();
  Outlook outlook;
  outlook.demand = footprint.chain_demand(tokens, context);
  outlook.demand.bytes += engine.guest_bytes();
  outlook.plan = engine.runner().memory().plan_for(machine, outlook.demand);
  outlook.prediction =
      predict(footprint.tiling().weights(), outlook.plan, machine.roads, tokens,
              engine.runtime().host_share(), tokens == 1 ? outlook.demand.kv_bytes : 0);
  outlook.tokens_per_second = rate(tokens, outlook.prediction.seconds);
  return outlook;
}

struct Upgrade {
  std::string what;
  double tokens_per_second = 0;
};

// The best first. Those that gain under 3% are left out.
std::vector<Upgrade> upgrades(Engine& engine, const Allowance& machine, uint64_t context) {
  const double now = look_ahead(engine, machine, 1, context).tokens_per_second;
  std::vector<Upgrade> found;
  const auto consider = [&](std::string what, const std::function<void(Allowance&)>& change) {
    Allowance better = machine;
    change(better);
    const double speed = look_ahead(engine, better, 1, context).tokens_per_second;
    if (speed > 1.03 * now) found.push_back({std::move(what), speed});
  };
  const auto twice = [](auto... roads) {
    return [=](Allowance& better) { ((better.roads.*roads *= 2), ...); };
  };
  if (!machine.budgets.device_is_host) {
    consider("8 GiB more VRAM", [](Allowance& better) { better.budgets.device_bytes += 8 * GiB; });
    consider("a link twice as wide", twice(&Roads::link, &Roads::link_shared));
    consider("RAM twice as fast", twice(&Roads::host, &Roads::host_shared, &Roads::host_flops));
  }
  consider("32 GiB more RAM", [](Allowance& better) {
    better.budgets.host_bytes += 32 * GiB;
    if (better.budgets.device_is_host) better.budgets.device_bytes += 32 * GiB;
  });
  consider("a drive twice as fast", twice(&Roads::drive));
  consider("a device twice as fast", twice(&Roads::device, &Roads::device_flops));
  std::ranges::sort(found, std::greater(), &Upgrade::tokens_per_second);
  return found;
}

Json outlook_json(const Outlook& outlook, uint64_t tokens) {
  Json traffic;
  for (const Road road : all_roads) traffic[road_name(road)] = outlook.prediction.traffic[road];
  return {{"tokens", tokens},
          {"tokens_per_second", outlook.tokens_per_second},
          {"bottleneck", road_name(outlook.prediction.bottleneck)},
          {"traffic", traffic}};
}

}  // namespace

int plan_command(const Arguments& arguments) {
  Flags flags(
      "plan [-m MODEL] [FLAGS]",
      "Shows where the weights would go and how fast that would be, from the header alone.");
  flags.add("filled", "N", "Tokens already in the context; 64 by default");
  flags.add_switch("json", "Print one object");
  add_pipeline_flags(flags);
  add_machine_flags(flags);
  flags.parse(arguments);

  const Pipeline pipeline = pipeline_from(flags);
  RuntimeOptions options = runtime_options_from(flags);
  options.imagined = imagined_machine_from(flags, pipeline);
  options.survey = Survey::always;
  options.headers_only = pipeline.skip.empty();  // a skip policy looks at the weights
  Engine engine(pipeline, options);
  const Allowance& machine = engine.runner().memory().allowance();
  const Footprint& footprint = engine.runner().footprint();
  const uint64_t longest = machine.limits.context;
  const uint64_t filled = flags.integer("filled", SPW_PAGE_SLOTS);
  if (filled == 0 || filled > longest) refuse("--filled must be from 1 to {} here.", longest);

  const Outlook decode = look_ahead(engine, machine, 1, filled);
  const Plan& plan = decode.plan;
  Json json{{"bytes",
             {{"device", plan.weights[Tier::device]},
              {"host", plan.weights[Tier::host]},
              {"storage", plan.weights[Tier::storage]}}},
            {"longest_context", longest},
            {"decode", outlook_json(decode, 1)},
            {"prompts", Json::array()},
            {"upgrades", Json::array()}};
  std::string text = fmt::format(
      "{}: {}, {} layers, {} in {} tiles\non {}\n\n"
      "device   {:>10} of weights, {} of ring, {} of cache and buffers\n"
      "host     {:>10} of weights, {} of ring\n"
      "storage  {:>10} of weights\n"
      "context  up to {} tokens fit, at {} each\n"
      "roads    {}\n",
      engine.name(), engine.stored().model.architecture, engine.stored().model.layers,
      decimal_size(footprint.tiling().bytes), footprint.tiling().tiles.size(),
      options.imagined ? "the machine described" : engine.runtime().device().describe().name,
      binary_size(plan.weights[Tier::device]), binary_size(plan.device_ring),
      binary_size(decode.demand.bytes), binary_size(plan.weights[Tier::host]),
      binary_size(plan.host_ring), binary_size(plan.weights[Tier::storage]), longest,
      binary_size(footprint.kv().token_bytes()), road_widths(machine.roads));

  if (const uint64_t count = engine.runner().memory().experts().size(); count > 0) {
    const uint64_t slots = std::reduce(plan.device_slots.begin(), plan.device_slots.end());
    const double hit_rate = decode.prediction.expert_hit_rate;
    text += fmt::format(
        "experts  {} of {} fit on the device: a hit rate of {:.0f}% if the routing is even\n",
        slots, count, 100 * hit_rate);
    json["experts"] = {{"count", count}, {"on_device", slots}, {"hit_rate", hit_rate}};
  }
  text += "\n";
  const auto describe = [&](const std::string& work, const Outlook& outlook) {
    text += fmt::format("{:<18} {:>6} tok/s predicted; bottleneck: {}\n", work,
                        three_figures(outlook.tokens_per_second),
                        road_name(outlook.prediction.bottleneck));
  };
  describe("decode", decode);
  for (const uint64_t tokens : {512, 4096}) {
    if (tokens > std::min(machine.limits.pass_tokens, engine.context())) continue;
    const Outlook prompt = look_ahead(engine, machine, tokens, tokens);
    describe(fmt::format("{}-token prompt", tokens), prompt);
    json["prompts"].push_back(outlook_json(prompt, tokens));
  }
  const std::vector<Upgrade> helpful = upgrades(engine, machine, filled);
  if (!helpful.empty()) text += "\nWhat would help decoding most:\n";
  for (const Upgrade& upgrade : helpful) {
    text += fmt::format("  {:<24} {:>6} tok/s\n", upgrade.what,
                        three_figures(upgrade.tokens_per_second));
    json["upgrades"].push_back(
        {{"what", upgrade.what}, {"tokens_per_second", upgrade.tokens_per_second}});
  }
  if (plan.spills() && pipeline.draft_model.empty()) {
    text += "\nWith --draft-model, a pass keeps several tokens and the answers stay the same.\n";
  }
  print(flags.has("json") ? json_text(json) + "\n" : text);
  return 0;
}

}  // namespace spillway::cli
