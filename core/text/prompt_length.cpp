#include "text/prompt_length.hpp"

#include "base/units.hpp"

namespace spillway {
namespace {

// A shorter text is encoded whole, and so refused with its exact length.
constexpr size_t screened_from_bytes = 256 * KiB;
constexpr size_t slice_bytes = 64 * KiB;
// A cut can break up a token on either side.
constexpr size_t most_tokens_from_a_cut = 512;

}  // namespace

void screen_prompt_length(const Tokenizer& tokenizer, std::string_view text, uint64_t context) {
  if (text.size() < screened_from_bytes || text.size() <= context) return;
  uint64_t tokens = 0;
  for (size_t slices = 1; slices * slice_bytes <= text.size(); ++slices) {
    const std::string_view slice = text.substr((slices - 1) * slice_bytes, slice_bytes);
    tokens += tokenizer.encode(slice, {.parse_special = true}).size();
    if (tokens <= context + slices * most_tokens_from_a_cut) continue;
    throw PromptTooLong(
        fmt::format("the prompt has about {} tokens, and the context holds {}. Shorten it, or "
                    "raise the context.",
                    tokens * text.size() / (slices * slice_bytes), context));
  }
}

}  // namespace spillway
