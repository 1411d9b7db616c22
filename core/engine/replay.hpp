// Runs a policy for the experts' cache over recorded routing, with no model and no device.
#pragma once

#include "engine/routing_trace.hpp"
#include "plugin/pipeline.hpp"

namespace spillway {

// Shares of the choices that found their expert cached.
struct ReplayResult {
  double policy = 0;
  double lru = 0;
  double best = 0;  // by Belady's rule
};

// The first third of the tokens only warm the cache.
inline size_t warm_up_tokens(const RoutingTrace& trace) { return trace.tokens() / 3; }

// One cache of `slots` experts serves all layers, and takes an expert in only when it is chosen.
ReplayResult replay(const RoutingTrace& trace, size_t slots, const Pipeline& pipeline);

}  // namespace spillway
