#include <cmath>

#include "base/error.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "engine/replay.hpp"
#include "terminal.hpp"

namespace spillway::cli {

namespace {

// "20%" or "0.2".
double cached_share(const Flags& flags) {
  Setting number = flags.get("cached");
  const std::string written = number.text();
  const bool percent = written.ends_with('%');
  if (percent) number.items[0].erase(written.find_last_not_of(' ', written.size() - 2) + 1);
  const double share = number.real() / (percent ? 100 : 1);
  if (!(share > 0 && share <= 1)) {
    refuse("--cached is {}, but must be a share above 0 and up to 100%, such as 20% or 0.2.",
           written);
  }
  return share;
}

}  // namespace

int replay_command(const Arguments& arguments) {
  Flags flags("replay FILE --cached SHARE [--config YAML] [--json]",
              "Runs the pipeline's policy for the experts' cache over a file of --record-routing,\n"
              "beside LRU and the best possible. It needs no model and no GPU.");
  flags.add("cached", "SHARE", "Of all the experts, such as 20%");
  flags.add("experts", "N", "In each layer; by default, up to the highest that is chosen");
  flags.add("config", "FILE", "A pipeline file, for its policies.prefetch");
  flags.add("set", "KEY=VALUE", "Any key of the pipeline; repeatable");
  flags.add_switch("json", "Print one object");
  flags.parse(arguments, 1);
  if (flags.words().empty()) refuse("name a routing file, as --record-routing writes them.");

  const double share = cached_share(flags);
  const Pipeline pipeline = pipeline_from(flags);
  const std::string& path = flags.words()[0];
  const RoutingTrace trace = parse_routing(
      read_text_file(path), path == "-" ? "standard input" : path, flags.integer("experts", 0));
  const size_t slots = std::llround(share * static_cast<double>(trace.experts()));
  const ReplayResult hits = replay(trace, slots, pipeline);
  if (flags.has("json")) {
    print(fmt::format(R"({{"hit_rate": {}, "lru": {}, "best": {}, "cached": {}, "experts": {}, )"
                      R"("tokens": {}, "warm_up_tokens": {}}})"
                      "\n",
                      hits.policy, hits.lru, hits.best, slots, trace.experts(), trace.tokens(),
                      warm_up_tokens(trace)));
    return 0;
  }
  print(
      fmt::format("hit_rate {:.4f}  lru {:.4f}  best {:.4f}\n"
                  "{} of {} experts cached; {} tokens, of which the first {} only warm the cache\n",
                  hits.policy, hits.lru, hits.best, slots, trace.experts(), trace.tokens(),
                  warm_up_tokens(trace)));
  return 0;
}

}  // namespace spillway::cli
