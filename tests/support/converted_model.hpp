// A small GGUF file of each newer architecture, with seeded weights, a vocabulary of 328 tokens, a
// chat template and a context of 1,024. Load converted_model_path("gpt-oss") in place; from Python,
// it is tests/oracle/converted/NAME.gguf. tests/oracle/make_converted.py has their sizes.
//
//   experts:  mixtral, qwen3moe, gpt-oss, qwen35moe, gemma4moe, glm4moe
//   windows:  gpt-oss (24), gemma3 (70), gemma4 (24, and shared keys), gemma4moe (40)
//   DeltaNet: qwen35, qwen35moe
//
// Rounding may change a choice of experts, except for the "tokens" of NAME.json beside the file.
#pragma once

#include <array>

#include "support/files.hpp"

namespace spillway::test {

inline constexpr std::array converted_model_names = {"mixtral", "qwen3moe",  "gpt-oss",
                                                     "qwen35",  "qwen35moe", "gemma3",
                                                     "gemma4",  "gemma4moe", "glm4moe"};

inline std::filesystem::path converted_model_path(const std::string& name) {
  return source_root() / "tests/oracle/converted" / (name + ".gguf");
}

}  // namespace spillway::test
