#include "model/synth/shapes.hpp"

#include <array>

namespace spillway {

std::span<const SynthShape> shape_table() {
  using Biases = SynthShape::Biases;
  // clang-format off
  static constexpr std::array<SynthShape, 13> shapes = {{
    // name             architecture  layers  hidden  ff  heads  kv  size  vocabulary  context  base
    {"llama-3.1-70b",   "llama",    80, 8192, 28672, 64, 8, 128, 128256, 131072, 5e5, false, {{8}}},
    {"llama-3.1-8b",    "llama",    32, 4096, 14336, 32, 8, 128, 128256, 131072, 5e5, false, {{8}}},
    {"llama-3.2-1b",    "llama",    16, 2048,  8192, 32, 8,  64, 128256, 131072, 5e5, true, {{32}}},
    {"smollm2-135m",    "llama",    30,  576,  1536,  9, 3,  64,  49152,   8192, 1e5, true},
    {"qwen3-30b-a3b",   "qwen3moe", 48, 2048,  6144, 32, 4, 128, 151936,  40960, 1e6, false, {},
                        Biases::none, 0, {{128, 8, 768}}},
    {"gpt-oss-120b",    "gpt-oss",  36, 2880,  2880, 64, 8,  64, 201088, 131072, 1.5e5, false, {},
                        Biases::all, 0, {{128, 4, 2880}}, 128},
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
                        Biases::all, 0, {{32, 2, 96}}, 32},
    {"narrow-qwen3moe", "qwen3moe", 48,  256,   512,  4, 2,  64,   8192,  40960, 1e6, false, {},
                        Biases::none, 0, {{128, 8, 32}}},
  }};
  // clang-format on
  return shapes;
}

}  // namespace spillway
