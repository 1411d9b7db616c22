// The speed of decoding that the cost model expects, and the hardware that would raise it.
#pragma once

#include "engine/engine.hpp"
#include "flags.hpp"
#include "text/json.hpp"

namespace spillway::cli {

// In tokens per second, by the routing. They differ only where experts are cached.
struct DecodeSpeed {
  double even = 0;
  double typical = 0;
};

struct Upgrade {
  std::string what;
  DecodeSpeed speed;
};

// --filled. Refuses a context beyond `longest`.
uint64_t filled_from(const Flags& flags, uint64_t longest);

DecodeSpeed decode_speed(Engine& engine, uint64_t context, Supposition supposed = {});

// The best for typical routing first. Those that gain under 3% are left out.
std::vector<Upgrade> upgrades(Engine& engine, uint64_t context);
Json upgrades_json(const std::vector<Upgrade>& upgrades);

}  // namespace spillway::cli
