// An input is a file of recorded routing.
#include "engine/routing_trace.hpp"
#include "harness.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace spillway::fuzz;
  for (const uint64_t layer_experts : {0, 64}) {
    allow_refusal([&] {
      const auto trace = spillway::parse_routing(as_text(data, size), "routing", layer_experts);
      require(std::ranges::max(trace.choices) < trace.experts());
      require(trace.tokens() * std::reduce(trace.chosen.begin(), trace.chosen.end()) ==
              trace.choices.size());
    });
  }
  return 0;
}
