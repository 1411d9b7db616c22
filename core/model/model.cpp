#include "model/model.hpp"

#include <algorithm>

namespace spillway {

uint64_t Model::width(Activation activation) const {
  uint64_t widest = activation == Activation::residual ? tensors[embedding].columns : 0;
  const auto widen = [&](const Linear& linear) {
    for (const Projection& projection : linear.projections) {
      if (projection.out == activation) widest = std::max(widest, tensors[projection.weights].rows);
    }
  };
  for (const Block& block : blocks) {
    for (const Step& step : block.steps) {
      if (const auto* linear = std::get_if<Linear>(&step)) {
        widen(*linear);
      } else if (activation == Activation::attended) {
        const auto& attention = std::get<Attention>(step);
        widest = std::max(widest, uint64_t{attention.heads} * attention.head_size);
      }
    }
  }
  widen(output);
  return widest;
}

}  // namespace spillway
