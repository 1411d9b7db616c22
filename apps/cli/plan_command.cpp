#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "engine/engine.hpp"
#include "figures.hpp"
#include "hub/locator.hpp"
#include "imagined_machine.hpp"
#include "plan_table.hpp"
#include "shape_engine.hpp"
#include "terminal.hpp"
#include "text/json.hpp"
#include "upgrades.hpp"

namespace spillway::cli {

namespace {

Json forecast_json(const Forecast& forecast, uint64_t tokens) {
  Json traffic;
  for (const Road road : all_roads) traffic[std::string(road_name(road))] = forecast.traffic[road];
  return {{"tokens", tokens},
          {"tokens_per_second", rate(tokens, forecast.seconds)},
          {"bottleneck", road_name(forecast.bottleneck)},
          {"traffic", traffic}};
}

}  // namespace

int plan_command(const Arguments& arguments) {
  Flags flags(
      "plan [-m MODEL | --shape NAME | --all] [FLAGS]",
      "Shows where the weights would go and how fast that would be, from the header alone.");
  add_shape_flags(flags);
  flags.add("filled", "N", "Tokens already in the context; 64 by default");
  flags.add_switch("json", "Print one object");
  add_pipeline_flags(flags);
  add_machine_flags(flags);
  flags.parse(arguments);

  Pipeline pipeline = pipeline_from(flags);
  RuntimeOptions options = runtime_options_from(flags);
  options.imagined = imagined_machine_from(flags, pipeline);
  options.survey = Survey::always;
  const bool has_no_file = plans_for_shapes(flags, pipeline);
  if (has_no_file || flags.has("drive-speed"))
    options.drive_bandwidth = drive_bandwidth_from(flags);
  if (flags.has("all")) return print_plan_table(flags, pipeline, options);
  // A skip policy looks at the weights.
  Engine engine =
      has_no_file ? shape_engine({flags.text("shape"), flags.text("type")}, pipeline, options)
                  : Engine(pipeline, options, hub_locator(options.progress, pipeline.skip.empty()));
  const Report report = engine.report();
  const uint64_t longest = report.longest_context;
  const uint64_t filled = filled_from(flags, longest);

  const Forecast plan = engine.forecast(1, filled);
  const Forecast typical = engine.forecast(1, filled, {.typical_routing = true});
  const bool routing_matters = plan.expert_hit_rate < 1;
  Json json{{"bytes",
             {{"device", plan.weights[Tier::device]},
              {"host", plan.weights[Tier::ram]},
              {"storage", plan.weights[Tier::storage]}}},
            {"longest_context", longest},
            {"resident_context", report.resident_context},
            {"overflow_bytes", plan.overflow_bytes},
            {"decode", forecast_json(plan, 1)},
            {"typical_decode", forecast_json(typical, 1)},
            {"prompts", Json::array()}};
  const std::string overflow =
      plan.overflow_bytes > 0 ? fmt::format(", {} of cache", binary_size(plan.overflow_bytes)) : "";
  const std::string resident = longest > report.resident_context
                                   ? fmt::format("; {} on the device", report.resident_context)
                                   : "";
  uint64_t main_weights = plan.weights[Tier::device];
  std::string secondary_lines;
  for (const DeviceUse& gpu : plan.secondary) {
    main_weights -= gpu.weight_bytes;
    secondary_lines += fmt::format("GPU {:<4} {:>10} of weights, {} of ring\n", gpu.number,
                                   binary_size(gpu.weight_bytes), binary_size(gpu.buffer_bytes));
    json["secondary_gpus"].push_back(
        {{"gpu", gpu.number}, {"name", gpu.name}, {"bytes", gpu.weight_bytes}});
  }
  if (!report.left_out.empty()) json["left_out"] = report.left_out;
  std::string text = fmt::format(
      "{}: {}, {} layers, {} in {} tiles\non {}\n\n"
      "device   {:>10} of weights, {} of ring, {} of cache and buffers\n{}"
      "host     {:>10} of weights, {} of ring{}\n"
      "storage  {:>10} of weights\n"
      "context  up to {} tokens fit, at {} each{}\n"
      "roads    {}\n",
      engine.name(), engine.model().architecture, engine.model().layers,
      decimal_size(report.weight_bytes), report.tiles,
      options.imagined ? "the machine described" : report.device, binary_size(main_weights),
      binary_size(plan.device_ring), binary_size(plan.buffer_bytes), secondary_lines,
      binary_size(plan.weights[Tier::ram]), binary_size(plan.ram_ring), overflow,
      binary_size(plan.weights[Tier::storage]), longest, binary_size(report.kv_token_bytes),
      resident, bandwidth_figures(report.bandwidths));

  if (const uint64_t count = report.experts; count > 0) {
    const uint64_t slots = plan.device_experts;
    const double hit_rate = plan.expert_hit_rate;
    text += fmt::format(
        "experts  {} of {} fit on the device: a hit rate of {:.0f}% if the routing is even, "
        "{:.0f}% if typical\n",
        slots, count, 100 * hit_rate, 100 * typical.expert_hit_rate);
    json["experts"] = {{"count", count},
                       {"on_device", slots},
                       {"hit_rate", hit_rate},
                       {"typical_hit_rate", typical.expert_hit_rate}};
  }
  for (const std::string& why : report.left_out) text += why + "\n";
  text += "\n";
  const auto describe = [&](const std::string& work, const Forecast& forecast, uint64_t tokens) {
    text +=
        fmt::format("{:<18} {:>6} tok/s predicted; bottleneck: {}\n", work,
                    three_figures(rate(tokens, forecast.seconds)), road_name(forecast.bottleneck));
  };
  describe(routing_matters ? "decode, even" : "decode", plan, 1);
  if (routing_matters) describe("decode, typical", typical, 1);
  for (const uint64_t tokens : {512, 4096, 16384}) {
    if (tokens > std::min({report.span_tokens, engine.context(), report.resident_context}))
      continue;
    const Forecast prompt = engine.forecast(tokens, tokens);
    describe(fmt::format("{}-token prompt", tokens), prompt, tokens);
    json["prompts"].push_back(forecast_json(prompt, tokens));
  }
  const std::vector<Upgrade> helpful = upgrades(engine, filled);
  if (!helpful.empty()) text += "\nWhat would help decoding most:\n";
  for (const Upgrade& upgrade : helpful) {
    text += fmt::format("  {:<24} {:>6} tok/s", upgrade.what, three_figures(upgrade.speed.even));
    if (routing_matters)
      text += fmt::format(" if even, {:>6} if typical", three_figures(upgrade.speed.typical));
    text += "\n";
  }
  json["upgrades"] = upgrades_json(helpful);
  if (plan.spills && pipeline.draft_model.empty()) {
    text += "\nWith --draft-model, a pass keeps several tokens and the answers stay the same.\n";
  }
  if (has_no_file || options.imagined) {
    json["note"] = projection_note(flags);
    text += fmt::format("\n{}\n", projection_note(flags));
  }
  print(flags.has("json") ? json_text(json) + "\n" : text);
  return 0;
}

}  // namespace spillway::cli
