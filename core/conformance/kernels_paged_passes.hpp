// Series of passes that every operation on a paged cache goes through. A subject is a class such as
// `Attention`, which holds each pass against its reference.
#pragma once

#include <string>
#include <vector>

#include "conformance/kernels_pages.hpp"
#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {

// A prompt that crosses a page, then passes of few tokens.
template <class Subject>
void prompt_then_decode(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject subject(rig, shape, 1, 128);
  for (const int32_t tokens : {1, 66, 1, 2, 7}) subject.pass({{0, tokens}});
}

template <class Subject>
void pass_ragged_segments(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject subject(rig, shape, 5, 256);
  subject.pass({{0, 63}, {1, 1}, {2, 130}, {3, 8}});
  subject.pass({{3, 1}, {0, 1}, {2, 1}, {1, 1}, {4, 1}});
  subject.pass({{0, 1}, {4, 33}, {2, 9}, {1, 2}});
  subject.pass({{2, 1}, {0, 2}});
}

template <class Subject>
void grow_trees(KernelSet& kernels, const typename Subject::Shape& shape, uint64_t seed) {
  Random random(seed);
  int32_t nodes = 0;
  const auto branches = [&](int32_t count) {
    Step step{0, count};
    for (; count > 0; --count, ++nodes) {
      step.parents.push_back(static_cast<int32_t>(random.below(nodes + 1)) - 1);
    }
    return step;
  };
  Rig rig(kernels);
  Subject subject(rig, shape, 2, 320);
  // A tree with no trunk; one that grows over several passes, as a draft's does; a large one.
  for (const std::vector<int32_t>& growth : {std::vector{5}, {1, 7, 33, 2}, {130}}) {
    nodes = 0;
    for (const int32_t count : growth) subject.pass({{1, 3}, branches(count)});
    subject.keep_path(0, nodes - 1);
    subject.pass({{0, 1}});
    subject.pass({{0, 40}});
  }
}

// Three branches take turns at the slots, so a run of positions begins on the trunk, goes on in
// scattered slots over several passes, and is then moved.
template <class Subject>
void grow_long_branches(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject subject(rig, shape, 1, 256);
  subject.pass({{0, 121}});
  int32_t nodes = 0;
  for (const int32_t count : {5, 1, 2, 70, 1, 1}) {
    Step step{0, count};
    for (; std::ssize(step.parents) < count; ++nodes)
      step.parents.push_back(std::max(nodes - 3, -1));
    subject.pass({step});
  }
  subject.keep_path(0, nodes - 1);
  for (const int32_t tokens : {1, 1, 50}) subject.pass({{0, tokens}});
}

template <class Subject>
void replay_with_new_segments(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject subject(rig, shape, 2, 512);
  subject.pass({{0, 254}, {1, 62}});
  const uint64_t decode_key = fresh_replay_key();
  for (const size_t sequence : {1, 1, 0, 0, 0, 1}) subject.pass({{sequence, 1}}, decode_key);
  const uint64_t batch_key = fresh_replay_key();
  for (const int32_t first : {1, 20, 39}) subject.pass({{0, first}, {1, 40 - first}}, batch_key);
}

template <class Subject>
void keep_bits_at_other_addresses(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject first(rig, shape, 1, 512);
  Subject second(rig, shape, 1, 512);
  for (const int32_t tokens : {300, 1, 7}) {
    expect_same_bits(fmt::format("a pass of {} tokens at other addresses", tokens),
                     second.pass({{0, tokens}}), first.pass({{0, tokens}}));
  }
}

// Pools of up to 128 tokens end with a pass, just after one, and within one.
template <class Subject>
void cross_large_pools(KernelSet& kernels, const typename Subject::Shape& shape) {
  Rig rig(kernels);
  Subject subject(rig, shape, 2, 704);
  for (const int32_t tokens : {127, 1, 1, 100}) subject.pass({{1, tokens}});
  subject.pass({{0, 129}, {1, 29}});
  subject.pass({{1, 400}, {0, 127}});
  subject.pass({{0, 1}, {1, 1}});
}

// Those without trees. The last two take only the first of the shapes.
template <class Subject>
void add_chain_cases(KernelSuite& suite, const std::string& name,
                     const std::vector<typename Subject::Shape>& shapes) {
  suite.add_for_shapes(name + "TakesAPromptAndDecodes", prompt_then_decode<Subject>, shapes);
  suite.add_for_shapes(name + "TakesRaggedSegments", pass_ragged_segments<Subject>, shapes);
  suite.add_for_shapes(name + "ReadsNewSegmentsWhenReplayed", replay_with_new_segments<Subject>,
                       {shapes[0]});
  suite.add_for_shapes(name + "KeepsItsBitsAtOtherAddresses", keep_bits_at_other_addresses<Subject>,
                       {shapes[0]});
}

template <class Subject>
void add_paged_cases(KernelSuite& suite, const std::string& name,
                     const std::vector<typename Subject::Shape>& shapes) {
  add_chain_cases<Subject>(suite, name, shapes);
  suite.add(name + "TakesTrees", [=](KernelSet& kernels) {
    for (size_t i = 0; i < shapes.size(); ++i) grow_trees<Subject>(kernels, shapes[i], i);
  });
  suite.add_for_shapes(name + "TakesLongBranches", grow_long_branches<Subject>, shapes);
}

}  // namespace spillway::conformance
