#include "upgrades.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/units.hpp"

namespace spillway::cli {

uint64_t filled_from(const Flags& flags, uint64_t longest) {
  const uint64_t filled = flags.integer("filled", SPW_PAGE_SLOTS);
  if (filled == 0 || filled > longest) refuse("--filled must be from 1 to {} here.", longest);
  return filled;
}

DecodeSpeed decode_speed(Engine& engine, uint64_t context, Supposition supposed) {
  const double even = 1 / engine.forecast(1, context, supposed).seconds;
  supposed.typical_routing = true;
  return {even, 1 / engine.forecast(1, context, supposed).seconds};
}

std::vector<Upgrade> upgrades(Engine& engine, uint64_t context) {
  constexpr double least_gain = 1.03;
  const DecodeSpeed now = decode_speed(engine, context);
  std::vector<Upgrade> found;
  const auto consider = [&](std::string what, const Supposition& better) {
    const DecodeSpeed speed = decode_speed(engine, context, better);
    if (speed.typical > least_gain * now.typical) found.push_back({std::move(what), speed});
  };
  using Rates = Bandwidths;
  if (!engine.report().device_is_cpu) {
    consider("8 GiB more VRAM", {.more_vram = 8 * GiB});
    consider("a link twice as wide", {.doubled = {&Rates::link, &Rates::link_shared}});
    consider("RAM twice as fast",
             {.doubled = {&Rates::cpu, &Rates::cpu_shared, &Rates::cpu_flops}});
  }
  consider("32 GiB more RAM", {.more_ram = 32 * GiB});
  // The larger step counts only where it gains over the smaller.
  const DecodeSpeed with_some = decode_speed(engine, context, {.more_ram = 32 * GiB});
  const DecodeSpeed with_more = decode_speed(engine, context, {.more_ram = 64 * GiB});
  if (with_more.typical > least_gain * with_some.typical)
    found.push_back({"64 GiB more RAM", with_more});
  consider("a drive twice as fast", {.doubled = {&Rates::drive}});
  consider("a device twice as fast", {.doubled = {&Rates::device, &Rates::device_flops}});
  std::ranges::sort(found, std::greater(),
                    [](const Upgrade& upgrade) { return upgrade.speed.typical; });
  return found;
}

Json upgrades_json(const std::vector<Upgrade>& upgrades) {
  Json list = Json::array();
  for (const auto& [what, speed] : upgrades) {
    list.push_back({{"what", what},
                    {"tokens_per_second", speed.even},
                    {"typical_tokens_per_second", speed.typical}});
  }
  return list;
}

}  // namespace spillway::cli
