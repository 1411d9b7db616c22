// Each case runs once for each type of cache.
#include "conformance/kernels_attention.hpp"
#include "conformance/kernels_cases.hpp"

namespace spillway::conformance {
namespace {

// A prompt that crosses a page, then passes of few tokens.
void prompt_then_decode(KernelSet& kernels, const AttentionShape& shape) {
  Rig rig(kernels);
  Attention attention(rig, shape, 1, 128);
  for (const int32_t tokens : {1, 66, 1, 2, 7}) attention.pass({{0, tokens}});
}

void attends_any_head_size(KernelSet& kernels, int32_t type) {
  for (const uint64_t size : {2, 8, 64, 80, 128, 136, 256, 512}) {
    prompt_then_decode(kernels, {.head_size = size, .cache_type = type});
  }
}

void attends_grouped_heads(KernelSet& kernels, int32_t type) {
  constexpr uint64_t shapes[][3] = {{64, 3, 3}, {64, 8, 2},   {128, 7, 1},
                                    {8, 14, 2}, {128, 16, 2}, {64, 19, 1}};
  for (const auto& [size, heads, kv_heads] : shapes) {
    prompt_then_decode(kernels, {size, heads, kv_heads, type});
  }
}

void attends_with_norms_and_rotations(KernelSet& kernels, int32_t type) {
  for (const bool halves : {false, true}) {
    prompt_then_decode(kernels, {128, 4, 2, type, halves, 0, true});
    prompt_then_decode(kernels, {.head_size = 80,
                                 .cache_type = type,
                                 .rotary_halves = halves,
                                 .unrotated = 60,
                                 .layout = Layout::awkward});
    prompt_then_decode(kernels, {.cache_type = type,
                                 .rotary_halves = halves,
                                 .first_position = 131000,
                                 .layout = Layout::awkward});
  }
}

void attends_huge_values(KernelSet& kernels, int32_t type) {
  prompt_then_decode(kernels, {.cache_type = type, .key_size = 1e6F, .value_size = 1e7F});
  prompt_then_decode(
      kernels, {.head_size = 128, .cache_type = type, .key_size = 1e-6F, .value_size = 1e-7F});
}

void attends_ragged_segments(KernelSet& kernels, int32_t type) {
  for (const uint64_t size : {8, 128}) {
    Rig rig(kernels);
    Attention attention(rig, {size, 4, 1, type}, 5, 256);
    attention.pass({{0, 63}, {1, 1}, {2, 130}, {3, 8}});
    attention.pass({{3, 1}, {0, 1}, {2, 1}, {1, 1}, {4, 1}});
    attention.pass({{0, 1}, {4, 33}, {2, 9}, {1, 2}});
    attention.pass({{2, 1}, {0, 2}});
  }
}

void attends_long_history(KernelSet& kernels, int32_t type) {
  for (const uint64_t size : {64, 128}) {
    Rig rig(kernels);
    Attention attention(rig, {size, 4, 1, type}, 2, 2048);
    for (const int32_t tokens : {700, 323, 1, 1, 130, 8, 1}) attention.pass({{0, tokens}});
    attention.pass({{1, 1}, {0, 1}});
    attention.pass({{0, 4, {-1, 0, 0, -1}}});
  }
}

void grow_trees(KernelSet& kernels, const AttentionShape& shape) {
  Random random(shape.head_size);
  int32_t nodes = 0;
  const auto branches = [&](int32_t count) {
    Step step{0, count};
    for (; count > 0; --count, ++nodes) {
      step.parents.push_back(static_cast<int32_t>(random.below(nodes + 1)) - 1);
    }
    return step;
  };
  Rig rig(kernels);
  Attention attention(rig, shape, 2, 320);
  // A tree with no trunk; one that grows over several passes, as a draft's does; a large one.
  for (const std::vector<int32_t>& growth : {std::vector{5}, {1, 7, 33, 2}, {130}}) {
    nodes = 0;
    for (const int32_t count : growth) attention.pass({{1, 3}, branches(count)});
    attention.keep_path(0, nodes - 1);
    attention.pass({{0, 1}});
    attention.pass({{0, 40}});
  }
}

void attends_trees(KernelSet& kernels, int32_t type) {
  for (const uint64_t size : {8, 64, 128}) grow_trees(kernels, {size, 4, 2, type});
}

// Head sizes and windows. The smallest windows are shallower than a tree.
constexpr std::pair<uint64_t, int32_t> windowed_shapes[] = {{8, 3},   {64, 1},   {64, 128},
                                                            {128, 2}, {256, 37}, {512, 64}};

void attends_in_windows(KernelSet& kernels, int32_t type) {
  for (const auto& [size, window] : windowed_shapes) {
    Rig rig(kernels);
    Attention attention(
        rig, {.head_size = size, .kv_heads = 1, .cache_type = type, .window = window}, 3, 384);
    attention.pass({{0, 190}, {1, 1}, {2, 62}});
    const uint64_t key = fresh_replay_key();
    for (int i = 0; i < 4; ++i) attention.pass({{2, 1}, {0, 1}, {1, 1}}, key);
    attention.pass({{1, 9}, {0, 70}});
    for (const int32_t tokens : {1, 5}) attention.pass({{0, tokens}});
    attention.pass({{0, 5, {-1, 0, 1, -1, 2}}, {2, 3}});
    attention.pass({{0, 2, {4, 4}}});
  }
}

void attends_trees_in_windows(KernelSet& kernels, int32_t type) {
  for (const auto& [size, window] : std::span(windowed_shapes).first(5)) {
    grow_trees(kernels, {.head_size = size, .kv_heads = 1, .cache_type = type, .window = window});
  }
}

void attends_with_sinks(KernelSet& kernels, int32_t type) {
  for (const uint64_t size : {8, 64}) {
    for (const float value_size : {1e-7F, 1e7F}) {
      prompt_then_decode(kernels, {.head_size = size,
                                   .heads = 16,
                                   .cache_type = type,
                                   .value_size = value_size,
                                   .window = value_size > 1 ? 32 : 0,
                                   .sinks = true});
    }
  }
}

void attends_with_gates_and_gains(KernelSet& kernels, int32_t type) {
  for (const uint64_t size : {8, 80, 256}) {
    prompt_then_decode(kernels, {.head_size = size,
                                 .cache_type = type,
                                 .rotary_halves = size != 80,
                                 .unrotated = size * 3 / 4,
                                 .norms = true,
                                 .layout = size == 80 ? Layout::awkward : Layout::dense,
                                 .gated = true,
                                 .rotary_gain = 1.35F});
  }
}

void attends_to_borrowed_slots(KernelSet& kernels, int32_t type) {
  for (const uint64_t size : {8, 256, 512}) {
    prompt_then_decode(kernels, {.head_size = size,
                                 .cache_type = type,
                                 .norms = true,
                                 .value_size = 1e6F,
                                 .window = size == 256 ? 16 : 0,
                                 .borrows = true});
  }
}

// A pass of one page is too small to be shared out between processors, and a long one is not.
void attends_with_everything_at_once(KernelSet& kernels, int32_t type) {
  for (const uint64_t size : {64, 512}) {
    for (const int32_t slots : {32, 320}) {
      Rig rig(kernels);
      Attention attention(rig,
                          {size, 6, 2, type, true, 16, true, 0, 1, 1e5F, Layout::awkward, slots / 2,
                           true, true, 0.8F, true},
                          1, slots);
      for (const int32_t tokens : {slots - 4, 1, 3}) attention.pass({{0, tokens}});
    }
  }
}

void replays_attention(KernelSet& kernels, int32_t type) {
  Rig rig(kernels);
  Attention attention(rig, {128, 8, 2, type}, 2, 512);
  attention.pass({{0, 254}, {1, 62}});
  const uint64_t decode_key = fresh_replay_key();
  for (const size_t sequence : {1, 1, 0, 0, 0, 1}) attention.pass({{sequence, 1}}, decode_key);
  const uint64_t batch_key = fresh_replay_key();
  for (const int32_t first : {1, 20, 39}) attention.pass({{0, first}, {1, 40 - first}}, batch_key);
}

void addresses_keep_the_bits(KernelSet& kernels, int32_t type) {
  Rig rig(kernels);
  Attention first(rig, {128, 4, 1, type}, 1, 512);
  Attention second(rig, {.head_size = 128, .kv_heads = 1, .cache_type = type}, 1, 512);
  for (const int32_t tokens : {300, 1, 7}) {
    expect_same_bits(fmt::format("attention of {} tokens at other addresses", tokens),
                     second.pass({{0, tokens}}), first.pass({{0, tokens}}));
  }
}

}  // namespace

KernelCases attention_cases() {
  constexpr std::pair<const char*, void (*)(KernelSet&, int32_t)> trials[] = {
      {"AttendsWithAnyHeadSize", attends_any_head_size},
      {"AttendsWithGroupedHeads", attends_grouped_heads},
      {"AttendsWithNormsAndRotations", attends_with_norms_and_rotations},
      {"AttendsToHugeAndTinyValues", attends_huge_values},
      {"AttendsInRaggedSegments", attends_ragged_segments},
      {"AttendsToALongHistory", attends_long_history},
      {"AttendsInTrees", attends_trees},
      {"AttendsInWindows", attends_in_windows},
      {"AttendsInTreesWithinWindows", attends_trees_in_windows},
      {"AttendsWithSinks", attends_with_sinks},
      {"AttendsWithGatesAndRotaryGain", attends_with_gates_and_gains},
      {"AttendsToBorrowedSlots", attends_to_borrowed_slots},
      {"AttendsWithEveryOptionAtOnce", attends_with_everything_at_once},
      {"ReplayedAttentionReadsNewSegments", replays_attention},
      {"AttentionKeepsItsBitsAtOtherAddresses", addresses_keep_the_bits}};
  KernelCases cases;
  for (const auto& entry : trials) {
    for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
      cases.push_back({fmt::format("{}_{}", entry.first, type == SPW_TYPE_KV_Q8 ? "Q8" : "F16"),
                       [entry, type](KernelSet& kernels) { entry.second(kernels, type); }});
    }
  }
  return cases;
}

}  // namespace spillway::conformance
