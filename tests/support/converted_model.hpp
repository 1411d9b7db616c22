// A small GGUF file of each newer architecture, with seeded weights, a vocabulary of 328 tokens, a
// chat template and a context of 1,024. Load converted_model_path("gpt-oss") in place; from Python,
// it is tests/oracle/converted/NAME.gguf. tests/oracle/make_converted.py has their sizes.
//
//   experts:  mixtral, qwen3moe, gpt-oss, qwen35moe, gemma4moe, glm4moe, and the sparse and latent
//   ones windows:  gpt-oss (24), gemma3 (70), gemma4 (24, and shared keys), gemma4moe (40), mimo2
//   (24),
//             deepseek4 (16, and entries of 4 and 128 tokens)
//   DeltaNet: qwen35, qwen35moe, qwen4exp, glm5-next (KDA)
//   sparse:   qwen4exp (16 tokens in blocks of 4), glm5-next (the same), glm-dsa (12),
//             minimax-m3 (3 blocks of 8), deepseek4 (6 entries)
//   latent:   glm5-next, deepseek2, glm-dsa
//   streams:  qwen4exp, glm5-next, deepseek4, deepseek41 (whose layers share entries)
//
// Rounding may change a choice of experts, except for the "tokens" of NAME.json beside the file.
#pragma once

#include <array>

#include "support/files.hpp"

namespace spillway::test {

inline constexpr std::array converted_model_names = {
    "mixtral", "qwen3moe",  "gpt-oss",    "qwen35",   "qwen35moe", "gemma3",
    "gemma4",  "gemma4moe", "glm4moe",    "qwen4exp", "glm5-next", "deepseek2",
    "glm-dsa", "deepseek4", "minimax-m3", "mimo2",    "deepseek41"};

inline std::filesystem::path converted_model_path(const std::string& name) {
  return source_root() / "tests/oracle/converted" / (name + ".gguf");
}

}  // namespace spillway::test
