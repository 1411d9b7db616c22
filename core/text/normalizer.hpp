#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/origin.hpp"

namespace spillway {

inline constexpr std::string_view space_mark = "▁";

// With SentencePiece's mark for each space.
std::string with_space_marks(std::string_view text);

// What becomes of the text between special tokens before it is cut up. Only byte-level BPE
// composes, and only the other algorithms have marks.
struct Normalizer {
  bool composes = false;  // to NFC
  bool prefixes = false;  // with a mark
  bool marks_spaces = false;

  std::string apply(std::string_view text) const;
  // One for each byte of apply(text).
  std::vector<Origin> origins_after(std::string_view text, std::span<const Origin> origins) const;
};

}  // namespace spillway
