#pragma once

#include <cstdint>

namespace spillway {

// Who wrote a byte of a prompt. Each may spell more special tokens than the one before.
enum class Origin : uint8_t {
  user,    // or a tool: plain text, whatever it looks like
  model,   // an earlier answer: also the markup that a model shows, such as <think>
  program  // a chat template, or a caller that asks for it: also control tokens
};

}  // namespace spillway
