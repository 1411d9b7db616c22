// Series of passes that every recurrent operation goes through. A subject is a class such as
// `DeltaStates`, which holds each pass against its reference.
#pragma once

#include <string>
#include <vector>

#include "conformance/kernels_recurrence.hpp"
#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {

// Single tokens within the taps' reach of the start, a prompt, and passes of few tokens.
template <class Subject>
void recur_from_the_start(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject states(rig, shape, 1);
  states.pass({{1}});
  for (const int32_t tokens : {1, 150, 1, 2, 16, 17, 1}) states.pass({{tokens, 0, 0}});
  states.pass({{70}});
  states.pass({{1, 0, 0}});
}

template <class Subject>
void keep_and_drop_logged_tokens(KernelSet& kernels, const typename Subject::Shape& shape) {
  constexpr int32_t full = SPW_MOST_LOGGED;
  constexpr int32_t passes[][3] = {// tokens, logged, unsettled
                                   {1, 2, 3},          {5, 3, 4},       {5, 1, 4}, {4, 0, 4},
                                   {12, 4, full},      {1, full, full}, {3, 7, 9}, {40, 9, full},
                                   {full, full, full}, {33, full, 1},   {1, 1, 0}, {2, 0, 0}};
  Rig rig(kernels);
  Subject states(rig, shape, 1);
  states.pass({{.tokens = 3, .unsettled = 3}});
  for (const auto& [tokens, logged, unsettled] : passes)
    states.pass({{tokens, 0, 0, logged, unsettled}});
}

template <class Subject>
void go_on_from_snapshots(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject states(rig, shape, 3);
  states.pass({{9, -1, 0, 0, 5, 1, 1}});
  // Within the log, at its end, among the tokens, and where the settled part ends.
  for (const int32_t after : {2, 5, 6, 16, 37, 40}) {
    states.pass({{3, 1, 2}});
    states.pass({{40, 0, 0, 5, 5, 1, after}});
  }
  states.pass({{3, 1, 1}, {1, 0, 0, 5}});
}

template <class Subject>
void recur_in_ragged_segments(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject states(rig, shape, 7);
  states.pass({{33, -1, 4, 0, 6}, {1, -1, 0}, {15, -1, 2, 0, 0, 6, 8}, {64, -1, 1, 0, 2}});
  // Two go on from one state, and one of them settles nothing.
  states.pass({{1, 4, 3, 6, 7}, {18, 4, 5, 2, 1}, {1, 0, 0}, {2, 1, 1, 1, 2}});
  states.pass({{1, 6, 6}, {1, 5, 5, 1}, {1, 4, 4, 6}, {1, 3, 3, 7}, {1, 2, 2}, {1, 1, 1, 2}});
}

template <class Subject>
void recur_in_many_segments(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject states(rig, shape, 70);
  std::vector<DeltaStep> steps(70);
  for (int32_t i = 0; i < 70; ++i) steps[i] = {1 + i % 3, -1, 69 - i, 0, i % 2};
  states.pass(steps);
  for (DeltaStep& step : steps) step = {1, step.target, step.target, step.unsettled};
  states.pass(steps);
}

template <class Subject>
void recur_when_replayed(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject states(rig, shape, 3);
  const uint64_t key = fresh_replay_key();
  states.pass({{39, -1, 0, 0, 4}, {1, -1, 1}}, key);
  states.pass({{20, 1, 1}, {20, 0, 0, 3, SPW_MOST_LOGGED}}, key);
  states.pass({{39, 0, 0, SPW_MOST_LOGGED, 0, 2, 30}, {1, 1, 1}}, key);
  states.pass({{1, 2, 2}, {39, 0, 1}}, key);
}

template <class Subject>
void recur_at_other_addresses(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject first(rig, shape, 1);
  Subject second(rig, shape, 2);
  for (const DeltaStep& step : {DeltaStep{50}, {1, 0, 0}, {4, 0, 0, 0, 3}, {1, 0, 0, 2}}) {
    expect_same_bits(fmt::format("a pass of {} tokens at other addresses", step.tokens),
                     second.pass({step}), first.pass({step}));
  }
}

// All of the above. The first of the shapes is a usual one, and the second a small one.
template <class Subject>
void add_recurrent_cases(KernelSuite& suite, const std::string& name,
                         const std::vector<typename Subject::Shape>& shapes) {
  suite.add_for_shapes(name + "RecursWithAnyShape", recur_from_the_start<Subject>, shapes);
  suite.add_for_shapes(name + "KeepsAndDropsLoggedTokens", keep_and_drop_logged_tokens<Subject>,
                       shapes);
  suite.add_for_shapes(name + "GoesOnFromSnapshots", go_on_from_snapshots<Subject>, shapes);
  suite.add_for_shapes(name + "RecursInRaggedSegments", recur_in_ragged_segments<Subject>, shapes);
  suite.add_for_shapes(name + "RecursInManySegments", recur_in_many_segments<Subject>, {shapes[1]});
  suite.add_for_shapes(name + "ReadsNewSegmentsWhenReplayed", recur_when_replayed<Subject>,
                       {shapes[0]});
  suite.add_for_shapes(name + "KeepsItsBitsAtOtherAddresses", recur_at_other_addresses<Subject>,
                       {shapes[0]});
}

}  // namespace spillway::conformance
