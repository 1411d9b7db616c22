#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

struct PromptTooLong : Failure {
  explicit PromptTooLong(const std::string& message) : Failure(SPW_BAD_INPUT, message) {}
};

// Megabytes take seconds to encode. This reads only until the text is sure to exceed the context,
// and then throws PromptTooLong. A text that it lets pass may still be too long.
void screen_prompt_length(const Tokenizer& tokenizer, std::string_view text, uint64_t context);

}  // namespace spillway
