#include "model/model.hpp"

#include <algorithm>

namespace spillway {

const Linear* linear_of(const Step& step) {
  const auto* experts = std::get_if<Experts>(&step);
  return experts != nullptr ? &experts->router : std::get_if<Linear>(&step);
}

void Model::widen(const Step& step, ActivationWidths& widths) const {
  const auto write = [&](Activation activation, uint64_t columns) {
    uint64_t& width = widths[static_cast<size_t>(activation)];
    width = std::max(width, columns);
  };
  if (const Linear* linear = linear_of(step)) {
    for (const Projection& next : linear->projections) write(next.out, tensors[next.weights].rows);
  }
  if (const auto* attention = std::get_if<Attention>(&step)) {
    write(Activation::attended, uint64_t{attention->heads} * attention->head_size);
  } else if (const auto* net = std::get_if<DeltaNet>(&step)) {
    write(Activation::attended, uint64_t{net->heads} * net->value_size);
  } else if (const auto* embed = std::get_if<Embed>(&step)) {
    write(embed->out, tensors[embed->table].columns);
  } else if (const auto* blend = std::get_if<Blend>(&step)) {
    write(blend->out, blend->columns);
  } else if (const auto* experts = std::get_if<Experts>(&step)) {
    write(experts->out, hidden());
  }
}

uint64_t Model::width(Activation activation) const {
  ActivationWidths widths{};
  for_each_step([&](const Step& step) { widen(step, widths); });
  widen(output, widths);
  return widths[static_cast<size_t>(activation)];
}

void Model::skip_borrowers(std::vector<bool>& skipped) const {
  std::vector<bool> lacks_cache(layers);
  for (size_t index = 0; index < skipped.size(); ++index) {
    for (const Step& step : blocks[index].steps) {
      const auto* attention = std::get_if<Attention>(&step);
      if (attention == nullptr) continue;
      if (attention->borrows_from && lacks_cache[*attention->borrows_from]) skipped[index] = true;
      lacks_cache[blocks[index].layer] = skipped[index];
    }
  }
}

}  // namespace spillway
