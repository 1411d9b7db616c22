#include "pass/early_routing.hpp"

#include <algorithm>

namespace spillway {

namespace {

// Below this, even a router's surest guess is not worth its launches. It is still tried now and
// then.
constexpr float least_precision = 0.3F;
constexpr uint64_t trial_interval = 17;
constexpr float remembered_guesses = 400;

const spw_operand& choices_of(const Program::Run& run) {
  return run.operations.back().operands[SPW_ROUTE_CHOICES];
}

}  // namespace

void EarlyRouting::start(const Program::Routed& stage, std::span<std::byte> scratch) {
  choices_.clear();
  size_t depth = stage.look_ahead.size();
  if (depth == 0) return;
  const bool trial = ++starts_ % trial_interval == 0;
  while (!trial && depth > 1 && precisions_[depth - 1][0].share() < least_precision) --depth;
  const Program::Run& run = stage.look_ahead[depth - 1];
  store_.device().kernels.run(run.operations, scratch, run.replay_key);

  const auto* first = static_cast<const uint32_t*>(choices_of(stage.look_ahead[0]).data);
  const auto offset = [&](const spw_operand& choices) {
    return static_cast<const uint32_t*>(choices.data) - first;
  };
  const spw_operand& last = choices_of(run);
  const auto* place = reinterpret_cast<const uint32_t*>(downloads_.download(
      first, (offset(last) + last.rows * last.columns) * sizeof(uint32_t), arrived_));
  for (const Program::Run& each : std::span(stage.look_ahead).first(depth)) {
    const spw_operand& choices = choices_of(each);
    choices_.emplace_back(place + offset(choices), choices.rows * choices.columns);
  }
}

void EarlyRouting::learn(size_t layer, std::span<const uint32_t> demand) {
  for (const auto& [index, precision] : unproven_[layer]) {
    const float kept = precision->made < remembered_guesses ? 1 : 0.5F;
    *precision = {precision->made * kept + 1,
                  precision->right * kept + (demand[index] > 0 ? 1.F : 0)};
  }
  unproven_[layer].clear();
}

void EarlyRouting::collect(const Program::Routed& stage, bool for_drive) {
  likely_.clear();
  guesses_.clear();
  if (!choices_.empty()) arrived_.wait();
  for (uint32_t ahead = 1; ahead <= choices_.size(); ++ahead) {
    const ExpertLayer& layer = store_.weights().experts[stage.layer + ahead];
    const std::span<const uint32_t> choices = choices_[ahead - 1];
    std::vector<bool> seen(layer.count);
    for (size_t rank = 0; rank < layer.chosen; ++rank) {
      Precision& precision = precisions_[ahead - 1][rank];
      for (size_t i = rank; i < choices.size(); i += layer.chosen) {
        if (choices[i] >= layer.count || seen[choices[i]]) continue;
        seen[choices[i]] = true;
        const ExpertId id = layer.first + choices[i];
        if (ahead == 1) likely_.push_back(id);
        if (!for_drive) continue;
        guesses_.push_back({id, ahead, precision.share()});
        // A cached expert is a popular one, and easier to guess than those that cost a read.
        const bool cached = store_.holds(id, Tier::device) ||
                            (store_.holds(id, Tier::ram) && !store_.slot(id, Tier::ram).pinned);
        if (!cached) unproven_[stage.layer + ahead].push_back({choices[i], &precision});
      }
    }
  }
  std::ranges::stable_sort(guesses_, std::greater(), &spw_expert_guess::confidence);
}

}  // namespace spillway
