// States are opaque, so each that a pass writes is shown right by a later pass that reads it.
#include "conformance/kernels_cases.hpp"
#include "conformance/kernels_delta_net.hpp"

namespace spillway::conformance {
namespace {

constexpr DeltaShape delta_shapes[] = {{128, 128, 1, 2},
                                       {16, 16, 2, 6, 2, true},
                                       {32, 64, 2, 4, 4, false, Layout::awkward},
                                       {20, 37, 3, 3, 8, true, Layout::awkward}};

// Single tokens within the taps' reach of the start, a prompt, and passes of few tokens.
void recur_from_the_start(KernelSet& kernels, const DeltaShape& shape) {
  Rig rig(kernels);
  DeltaStates states(rig, shape, 1);
  states.pass({{1}});
  for (const int32_t tokens : {1, 150, 1, 2, 16, 17, 1}) states.pass({{tokens, 0, 0}});
  states.pass({{70}});
  states.pass({{1, 0, 0}});
}

void recurs_with_any_shape(KernelSet& kernels) {
  for (const DeltaShape& shape : delta_shapes) recur_from_the_start(kernels, shape);
  for (const bool tiled : {false, true}) recur_from_the_start(kernels, {32, 32, 3, 6, 3, tiled});
}

void recurs_with_huge_inputs(KernelSet& kernels) {
  recur_from_the_start(kernels, {.input_size = 1e6F});
}

void keeps_and_drops_logged_tokens(KernelSet& kernels) {
  constexpr int32_t full = SPW_MOST_LOGGED;
  constexpr int32_t passes[][3] = {// tokens, logged, unsettled
                                   {1, 2, 3},          {5, 3, 4},       {5, 1, 4}, {4, 0, 4},
                                   {12, 4, full},      {1, full, full}, {3, 7, 9}, {40, 9, full},
                                   {full, full, full}, {33, full, 1},   {1, 1, 0}, {2, 0, 0}};
  for (const DeltaShape& shape : delta_shapes) {
    Rig rig(kernels);
    DeltaStates states(rig, shape, 1);
    states.pass({{.tokens = 3, .unsettled = 3}});
    for (const auto& [tokens, logged, unsettled] : passes) {
      states.pass({{tokens, 0, 0, logged, unsettled}});
    }
  }
}

void goes_on_from_snapshots(KernelSet& kernels) {
  for (const DeltaShape& shape : delta_shapes) {
    Rig rig(kernels);
    DeltaStates states(rig, shape, 3);
    states.pass({{9, -1, 0, 0, 5, 1, 1}});
    // Within the log, at its end, among the tokens, and where the settled part ends.
    for (const int32_t after : {2, 5, 6, 16, 37, 40}) {
      states.pass({{3, 1, 2}});
      states.pass({{40, 0, 0, 5, 5, 1, after}});
    }
    states.pass({{3, 1, 1}, {1, 0, 0, 5}});
  }
}

void recurs_in_ragged_segments(KernelSet& kernels) {
  for (const DeltaShape& shape : delta_shapes) {
    Rig rig(kernels);
    DeltaStates states(rig, shape, 7);
    states.pass({{33, -1, 4, 0, 6}, {1, -1, 0}, {15, -1, 2, 0, 0, 6, 8}, {64, -1, 1, 0, 2}});
    // Two go on from one state, and one of them settles nothing.
    states.pass({{1, 4, 3, 6, 7}, {18, 4, 5, 2, 1}, {1, 0, 0}, {2, 1, 1, 1, 2}});
    states.pass({{1, 6, 6}, {1, 5, 5, 1}, {1, 4, 4, 6}, {1, 3, 3, 7}, {1, 2, 2}, {1, 1, 1, 2}});
  }
}

void recurs_in_many_segments(KernelSet& kernels) {
  Rig rig(kernels);
  DeltaStates states(rig, {16, 16}, 70);
  std::vector<DeltaStep> steps(70);
  for (int32_t i = 0; i < 70; ++i) steps[i] = {1 + i % 3, -1, 69 - i, 0, i % 2};
  states.pass(steps);
  for (DeltaStep& step : steps) step = {1, step.target, step.target, step.unsettled};
  states.pass(steps);
}

void replays_delta_net(KernelSet& kernels) {
  Rig rig(kernels);
  DeltaStates states(rig, delta_shapes[0], 3);
  const uint64_t key = fresh_replay_key();
  states.pass({{39, -1, 0, 0, 4}, {1, -1, 1}}, key);
  states.pass({{20, 1, 1}, {20, 0, 0, 3, SPW_MOST_LOGGED}}, key);
  states.pass({{39, 0, 0, SPW_MOST_LOGGED, 0, 2, 30}, {1, 1, 1}}, key);
  states.pass({{1, 2, 2}, {39, 0, 1}}, key);
}

void delta_net_keeps_its_bits(KernelSet& kernels) {
  Rig rig(kernels);
  DeltaStates first(rig, delta_shapes[0], 1);
  DeltaStates second(rig, delta_shapes[0], 2);
  for (const DeltaStep& step : {DeltaStep{50}, {1, 0, 0}, {4, 0, 0, 0, 3}, {1, 0, 0, 2}}) {
    expect_same_bits(fmt::format("delta_net of {} tokens at other addresses", step.tokens),
                     second.pass({step}), first.pass({step}));
  }
}

}  // namespace

KernelCases delta_net_cases() {
  return {{"DeltaNetRecursWithAnyShape", recurs_with_any_shape},
          {"DeltaNetRecursWithHugeInputs", recurs_with_huge_inputs},
          {"DeltaNetKeepsAndDropsLoggedTokens", keeps_and_drops_logged_tokens},
          {"DeltaNetGoesOnFromSnapshots", goes_on_from_snapshots},
          {"DeltaNetRecursInRaggedSegments", recurs_in_ragged_segments},
          {"DeltaNetRecursInManySegments", recurs_in_many_segments},
          {"DeltaNetReadsNewSegmentsWhenReplayed", replays_delta_net},
          {"DeltaNetKeepsItsBitsAtOtherAddresses", delta_net_keeps_its_bits}};
}

}  // namespace spillway::conformance
