// The cases of attention.
#include "conformance/kernels_attention.hpp"
#include "conformance/kernels_paged_passes.hpp"

namespace spillway::conformance {
namespace {

// Head sizes and windows. The smallest windows are shallower than a tree.
constexpr std::pair<uint64_t, int32_t> windowed_shapes[] = {{8, 3},   {64, 1},   {64, 128},
                                                            {128, 2}, {256, 37}, {512, 64}};

}  // namespace

void add_attention_cases(KernelSuite& suite) {
  // Each case runs once for each type of cache.
  const auto add = [&](std::string_view name, void (*run)(KernelSet&, int32_t)) {
    for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
      suite.add(fmt::format("{}_{}", name, type == SPW_TYPE_KV_Q8 ? "Q8" : "F16"),
                [=](KernelSet& kernels) { run(kernels, type); });
    }
  };

  add("AttendsWithAnyHeadSize", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {2, 8, 64, 80, 128, 136, 256, 512}) {
      prompt_then_decode<Attention>(kernels, {.head_size = size, .cache_type = type});
    }
  });

  add("AttendsWithGroupedHeads", [](KernelSet& kernels, int32_t type) {
    constexpr uint64_t shapes[][3] = {{64, 3, 3}, {64, 8, 2},   {128, 7, 1},
                                      {8, 14, 2}, {128, 16, 2}, {64, 19, 1}};
    for (const auto& [size, heads, kv_heads] : shapes) {
      prompt_then_decode<Attention>(kernels, {size, heads, kv_heads, type});
    }
  });

  add("AttendsWithNormsAndRotations", [](KernelSet& kernels, int32_t type) {
    for (const bool halves : {false, true}) {
      prompt_then_decode<Attention>(kernels, {128, 4, 2, type, halves, 0, true});
      prompt_then_decode<Attention>(kernels, {.head_size = 80,
                                              .cache_type = type,
                                              .rotary_halves = halves,
                                              .unrotated = 60,
                                              .layout = Layout::awkward});
      prompt_then_decode<Attention>(kernels, {.cache_type = type,
                                              .rotary_halves = halves,
                                              .first_position = 131000,
                                              .layout = Layout::awkward});
    }
  });

  add("AttendsToHugeAndTinyValues", [](KernelSet& kernels, int32_t type) {
    prompt_then_decode<Attention>(kernels,
                                  {.cache_type = type, .key_size = 1e6F, .value_size = 1e7F});
    prompt_then_decode<Attention>(
        kernels, {.head_size = 128, .cache_type = type, .key_size = 1e-6F, .value_size = 1e-7F});
  });

  add("AttendsInRaggedSegments", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 128}) {
      pass_ragged_segments<Attention>(kernels, {size, 4, 1, type});
    }
  });

  add("AttendsToALongHistory", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {64, 128}) {
      Rig rig(kernels);
      Attention attention(rig, {size, 4, 1, type}, 2, 2048);
      for (const int32_t tokens : {700, 323, 1, 1, 130, 8, 1}) attention.pass({{0, tokens}});
      attention.pass({{1, 1}, {0, 1}});
      attention.pass({{0, 4, {-1, 0, 0, -1}}});
    }
  });

  add("AttendsInTrees", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 64, 128})
      grow_trees<Attention>(kernels, {size, 4, 2, type}, size);
  });

  add("AttendsInWindows", [](KernelSet& kernels, int32_t type) {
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
  });

  add("AttendsInTreesWithinWindows", [](KernelSet& kernels, int32_t type) {
    for (const auto& [size, window] : std::span(windowed_shapes).first(5)) {
      grow_trees<Attention>(
          kernels, {.head_size = size, .kv_heads = 1, .cache_type = type, .window = window}, size);
    }
  });

  add("AttendsWithSinks", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 64}) {
      for (const float value_size : {1e-7F, 1e7F}) {
        prompt_then_decode<Attention>(kernels, {.head_size = size,
                                                .heads = 16,
                                                .cache_type = type,
                                                .value_size = value_size,
                                                .window = value_size > 1 ? 32 : 0,
                                                .sinks = true});
      }
    }
  });

  add("AttendsWithGatesAndRotaryGain", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 80, 256}) {
      prompt_then_decode<Attention>(kernels,
                                    {.head_size = size,
                                     .cache_type = type,
                                     .rotary_halves = size != 80,
                                     .unrotated = size * 3 / 4,
                                     .norms = true,
                                     .layout = size == 80 ? Layout::awkward : Layout::dense,
                                     .gated = true,
                                     .rotary_gain = 1.35F});
    }
  });

  add("AttendsToBorrowedSlots", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {8, 256, 512}) {
      prompt_then_decode<Attention>(kernels, {.head_size = size,
                                              .cache_type = type,
                                              .norms = true,
                                              .value_size = 1e6F,
                                              .window = size == 256 ? 16 : 0,
                                              .borrows = true});
    }
  });

  // A pass of one page is too small to be shared out between processors, and a long one is not.
  add("AttendsWithEveryOptionAtOnce", [](KernelSet& kernels, int32_t type) {
    for (const uint64_t size : {64, 512}) {
      for (const int32_t slots : {32, 320}) {
        Rig rig(kernels);
        Attention attention(rig,
                            {size, 6, 2, type, true, 16, true, 0, 1, 1e5F, Layout::awkward,
                             slots / 2, true, true, 0.8F, true},
                            1, slots);
        for (const int32_t tokens : {slots - 4, 1, 3}) attention.pass({{0, tokens}});
      }
    }
  });

  add("ReplayedAttentionReadsNewSegments", [](KernelSet& kernels, int32_t type) {
    replay_with_new_segments<Attention>(kernels, {128, 8, 2, type});
  });

  add("AttentionKeepsItsBitsAtOtherAddresses", [](KernelSet& kernels, int32_t type) {
    keep_bits_at_other_addresses<Attention>(kernels, {128, 4, 1, type});
  });
}

void add_selection_cases(KernelSuite& suite) {
  add_paged_cases<Attention>(
      suite, "SelectedAttention",
      {{.head_size = 128, .heads = 8, .selected = 35},
       {.head_size = 8, .layout = Layout::awkward, .selected = 1},
       {.head_size = 256, .heads = 3, .kv_heads = 1, .cache_type = SPW_TYPE_KV_Q8, .selected = 70},
       {80, 6, 2, SPW_TYPE_KV_F16, true, 16, true, 0, 1, 1e5F, Layout::awkward, 0, true, true, 0.8F,
        true, 7}});

  suite.add("SelectedAttentionTakesTheShapeOfQwen", [](KernelSet& kernels) {
    for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
      Rig rig(kernels);
      Attention attention(rig,
                          {.head_size = 256,
                           .heads = 24,
                           .cache_type = type,
                           .rotary_halves = true,
                           .unrotated = 192,
                           .norms = true,
                           .gated = true,
                           .selected = 2051},
                          2, 2304);
      attention.remember({{0, 2200}});
      attention.pass({{0, 1}});
      attention.pass({{1, 40}, {0, 3, {-1, 0, -1}}});
    }
  });
}

void add_value_size_cases(KernelSuite& suite) {
  add_paged_cases<Attention>(suite, "AttentionToSmallerValues",
                             {{.head_size = 192, .heads = 2, .value_columns = 128},
                              {.head_size = 192,
                               .heads = 3,
                               .kv_heads = 1,
                               .cache_type = SPW_TYPE_KV_Q8,
                               .window = 37,
                               .sinks = true,
                               .value_columns = 128},
                              {.head_size = 22,
                               .heads = 3,
                               .kv_heads = 3,
                               .norms = true,
                               .layout = Layout::awkward,
                               .selected = 9,
                               .value_columns = 12}});

  suite.add("AttentionToSmallerValuesTakesAnyShape", [](KernelSet& kernels) {
    constexpr uint64_t sizes[][2] = {{4, 2}, {24, 16}, {64, 62}, {128, 64}, {136, 6}, {512, 256}};
    for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
      for (const auto& [keys, values] : sizes) {
        prompt_then_decode<Attention>(kernels, {.head_size = keys,
                                                .cache_type = type,
                                                .value_size = keys == 128 ? 1e7F : 1,
                                                .borrows = keys == 24,
                                                .value_columns = values});
      }
    }
  });

  suite.add("AttentionToSmallerValuesTakesTheShapesOfMimo", [](KernelSet& kernels) {
    for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
      for (const bool windowed : {false, true}) {
        Rig rig(kernels);
        Attention attention(rig,
                            {.head_size = 192,
                             .heads = 64,
                             .kv_heads = windowed ? 8U : 4U,
                             .cache_type = type,
                             .rotary_halves = true,
                             .unrotated = 128,
                             .window = windowed ? 128 : 0,
                             .sinks = windowed,
                             .value_columns = 128},
                            2, 192);
        for (const int32_t tokens : {150, 1}) attention.pass({{0, tokens}});
        attention.pass({{1, 9}, {0, 3, {-1, 0, -1}}});
      }
    }
  });
}

void add_query_growth_cases(KernelSuite& suite) {
  add_paged_cases<Attention>(
      suite, "AttentionWithGrowingQueries",
      {{.head_size = 128, .heads = 2, .kv_heads = 1, .query_growth = 0.3F, .growth_period = 32},
       {.head_size = 24,
        .unrotated = 16,
        .norms = true,
        .layout = Layout::awkward,
        .sinks = true,
        .gated = true,
        .rotary_gain = 0.8F,
        .borrows = true,
        .query_growth = 0.2F,
        .growth_period = 7}});

  // The prompt crosses into a new period.
  suite.add("AttentionWithGrowingQueriesTakesTheShapeOfMistral", [](KernelSet& kernels) {
    for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
      for (const int32_t periods : {1, 15}) {
        prompt_then_decode<Attention>(kernels, {.head_size = 128,
                                                .heads = 32,
                                                .kv_heads = 8,
                                                .cache_type = type,
                                                .first_position = periods * 16384 - 30,
                                                .query_growth = 0.1F,
                                                .growth_period = 16384});
      }
    }
  });
}

void add_head_selection_cases(KernelSuite& suite) {
  add_paged_cases<Attention>(
      suite, "AttentionWithHeadSelections",
      {{.head_size = 128, .heads = 6, .selected = 35, .head_selections = true},
       {.head_size = 8,
        .heads = 3,
        .kv_heads = 3,
        .layout = Layout::awkward,
        .selected = 1,
        .head_selections = true},
       {.heads = 8,
        .kv_heads = 4,
        .cache_type = SPW_TYPE_KV_Q8,
        .sinks = true,
        .selected = 70,
        .head_selections = true}});

  suite.add("AttentionWithHeadSelectionsTakesTheShapeOfMinimax", [](KernelSet& kernels) {
    for (const int32_t type : {SPW_TYPE_KV_F16, SPW_TYPE_KV_Q8}) {
      Rig rig(kernels);
      Attention attention(rig,
                          {.head_size = 128,
                           .heads = 64,
                           .kv_heads = 4,
                           .cache_type = type,
                           .rotary_halves = true,
                           .unrotated = 64,
                           .norms = true,
                           .selected = 2048,
                           .head_selections = true},
                          2, 2304);
      attention.remember({{0, 2200}});
      attention.pass({{0, 1}});
      attention.pass({{1, 40}, {0, 3, {-1, 0, -1}}});
    }
  });
}

}  // namespace spillway::conformance
