#include "model/head_prologue.hpp"

#include <algorithm>

namespace spillway {

std::vector<Step> join_hidden_state(ModelBuilder& model, uint32_t streams) {
  const uint64_t hidden = model.sizes().hidden;
  const uint64_t parts = std::max(streams, 1U);
  const auto normalize = [&](std::string_view stem, Activation out, Activation in, uint64_t width) {
    const std::string name = model.in_head(fmt::format("nextn.{}.weight", stem));
    // Streams have one factor between them, or each its own.
    const VectorId factor = model.vector(name, model.weights_of(name) == width ? width : hidden);
    return Blend{out, in, width, hidden, factor, model.sizes().epsilon};
  };
  std::vector<Step> steps{
      normalize("enorm", Activation::normed, Activation::residual, hidden),
      normalize("hnorm", Activation::received, Activation::received, parts * hidden)};
  Projection projection = model.project(model.in_head("nextn.eh_proj"), 2 * hidden, hidden,
                                        streams > 0 ? Activation::streams : Activation::residual);
  projection.accumulate = false;
  for (uint64_t part = 0; part < parts; ++part) {
    steps.emplace_back(Blend{.out = Activation::normed,
                             .in = Activation::received,
                             .columns = hidden,
                             .out_column = hidden,
                             .in_column = part * hidden});
    projection.column = part * hidden;
    steps.emplace_back(Linear{Plain{Activation::normed}, {projection}});
  }
  return steps;
}

}  // namespace spillway
