#include "model/synth/shapes.hpp"

#include <array>

namespace spillway {

std::span<const SynthShape> shape_table() {
  using Biases = SynthShape::Biases;
  // clang-format off
  static constexpr std::array<SynthShape, 24> shapes = {{
    // name             architecture  layers  hidden  ff  heads  kv  size  vocabulary  context  base
    {"llama-3.1-70b",   "llama",    80, 8192, 28672, 64, 8, 128, 128256, 131072, 5e5, false, {{8}}},
    {"llama-3.1-8b",    "llama",    32, 4096, 14336, 32, 8, 128, 128256, 131072, 5e5, false, {{8}}},
    {"llama-3.2-1b",    "llama",    16, 2048,  8192, 32, 8,  64, 128256, 131072, 5e5, true, {{32}}},
    {"smollm2-135m",    "llama",    30,  576,  1536,  9, 3,  64,  49152,   8192, 1e5, true},
    {"qwen3-30b-a3b",   "qwen3moe", 48, 2048,  6144, 32, 4, 128, 151936,  40960, 1e6, false, {},
                        Biases::none, 0, {{128, 8, 768}}},
    {"gpt-oss-120b",    "gpt-oss",  36, 2880,  2880, 64, 8,  64, 201088, 131072, 1.5e5, false, {},
                        Biases::all, 0, {{128, 4, 2880}}, 128, 32, "MXFP4"},
    {.name = "qwen3.8-flash-next", .architecture = "qwen4exp", .layers = 48, .hidden = 2560,
     .feed_forward = 640, .heads = 24, .kv_heads = 2, .head_size = 256, .vocabulary = 248320,
     .context = 262144, .rotary_base = 1e7, .routing = {{512, 10, 640}}, .usual_mix = "UD-Q4_K_XL",
     .recurrence = {48, 16, 128}, .indexer = {4, 128, 2048, 4}, .ngrams = {16, 20'000'000},
     .mixer_rank = 320},
    {.name = "glm-5.3-flash", .architecture = "glm5-next", .layers = 45, .hidden = 4096,
     .feed_forward = 12288, .heads = 64, .kv_heads = 1, .head_size = 256, .vocabulary = 154880,
     .context = 1048576, .rotary_base = 0, .routing = {{288, 8, 2048, 3, 2.5}},
     .usual_mix = "UD-Q2_K_XL", .recurrence = {64, 64, 128}, .latent = {1536, 512, 0, 256},
     .indexer = {32, 128, 2048, 4}, .draft_layers = 1},
    {.name = "deepseek-v4-flash", .architecture = "deepseek4", .layers = 43, .hidden = 4096,
     .feed_forward = 0, .heads = 64, .kv_heads = 1, .head_size = 512, .vocabulary = 129280,
     .context = 1048576, .rotary_base = 1e4, .routing = {{256, 6, 2048, 0, 1.5, 1, 3}},
     .window = 128, .yarn_scaling = 16, .usual_mix = "IQ2XXS-w2Q2K", .low_ranks = {1024, 1024, 8},
     .indexer = {64, 128, 512, 4}, .rotated = 64},
    {"tiny-llama",      "llama",     4,  256,   512,  4, 2,  64,    512,   4096, 5e5, true,
                        {{8, 64}}},
    {"tiny-llama-biased", "llama",   4,  256,   512,  8, 8,  32,    512,   4096, 1e4, false, {},
                        Biases::all, 4},
    {"tiny-qwen2",      "qwen2",     4,  256,   768,  4, 1,  64,    512,   4096, 1e6, false, {},
                        Biases::query_key_value},
    {"tiny-qwen3",      "qwen3",     4,  256,   512,  4, 2, 128,    512,   4096, 1e6},
    {"tiny-qwen3moe",   "qwen3moe",  4,  256,   512,  4, 2, 128,    512,   4096, 1e6, false, {},
                        Biases::none, 0, {{32, 4, 256}}},
    {"tiny-gpt-oss",    "gpt-oss",   4,  288,    96,  8, 1,  64,    512,   4096, 1.5e5, false, {},
                        Biases::all, 0, {{32, 2, 96}}, 32, 32, "MXFP4"},
    {.name = "tiny-qwen4exp", .architecture = "qwen4exp", .layers = 4, .hidden = 256,
     .feed_forward = 256, .heads = 4, .kv_heads = 2, .head_size = 128, .vocabulary = 512,
     .context = 4096, .rotary_base = 1e7, .routing = {{32, 4, 256}}, .recurrence = {4, 2, 64},
     .indexer = {4, 64, 64, 4}, .ngrams = {8, 4000}, .mixer_rank = 32},
    {.name = "tiny-glm5-next", .architecture = "glm5-next", .layers = 4, .hidden = 256,
     .feed_forward = 512, .heads = 4, .kv_heads = 1, .head_size = 64, .vocabulary = 512,
     .context = 4096, .rotary_base = 0, .routing = {{32, 4, 256, 1, 2.5}},
     .recurrence = {4, 4, 64}, .latent = {256, 128, 0, 64}, .indexer = {4, 64, 64, 4},
     .draft_layers = 1},
    {.name = "tiny-deepseek2", .architecture = "deepseek2", .layers = 4, .hidden = 256,
     .feed_forward = 512, .heads = 4, .kv_heads = 1, .head_size = 64, .vocabulary = 512,
     .context = 4096, .rotary_base = 1e4, .routing = {{32, 4, 256, 1, 2.5, 8}}, .yarn_scaling = 8,
     .latent = {256, 128, 32, 64}},
    {.name = "tiny-glm-dsa", .architecture = "glm-dsa", .layers = 4, .hidden = 256,
     .feed_forward = 512, .heads = 4, .kv_heads = 1, .head_size = 64, .vocabulary = 512,
     .context = 4096, .rotary_base = 1e6, .routing = {{32, 4, 256, 1, 2.5}},
     .latent = {256, 128, 32, 128}, .indexer = {4, 64, 64, 1}, .draft_layers = 1},
    {.name = "tiny-deepseek4", .architecture = "deepseek4", .layers = 4, .hidden = 256,
     .feed_forward = 0, .heads = 4, .kv_heads = 1, .head_size = 128, .vocabulary = 512,
     .context = 4096, .rotary_base = 1e4, .routing = {{32, 4, 256, 0, 1.5, 1, 2}}, .window = 32,
     .yarn_scaling = 16, .low_ranks = {256, 128, 2}, .indexer = {4, 64, 16, 4}, .rotated = 32},
    {.name = "tiny-minimax-m2", .architecture = "minimax-m2", .layers = 4, .hidden = 256,
     .feed_forward = 256, .heads = 4, .kv_heads = 2, .head_size = 128, .vocabulary = 512,
     .context = 4096, .rotary_base = 5e6, .routing = {{32, 4, 256}}, .rotated = 64},
    {.name = "tiny-minimax-m3", .architecture = "minimax-m3", .layers = 4, .hidden = 256,
     .feed_forward = 512, .heads = 4, .kv_heads = 2, .head_size = 128, .vocabulary = 512,
     .context = 4096, .rotary_base = 5e6, .routing = {{32, 4, 256, 1, 2}},
     .indexer = {2, 128, 4, 16}, .rotated = 64},
    {.name = "tiny-mimo2", .architecture = "mimo2", .layers = 4, .hidden = 256,
     .feed_forward = 512, .heads = 4, .kv_heads = 1, .head_size = 192, .vocabulary = 512,
     .context = 4096, .rotary_base = 5e6, .routing = {{32, 4, 256, 1}}, .window = 32,
     .draft_layers = 3, .rotated = 64, .value_size = 128},
    {"narrow-qwen3moe", "qwen3moe", 48,  256,   512,  4, 2,  64,   8192,  40960, 1e6, false, {},
                        Biases::none, 0, {{128, 8, 32}}},
  }};
  // clang-format on
  return shapes;
}

}  // namespace spillway
