#pragma once

#include <span>
#include <string>
#include <string_view>

namespace spillway {

// The candidate that is the fewest edits away from `word`, or "" when there are none.
std::string nearest_word(std::string_view word, std::span<const std::string> candidates);

}  // namespace spillway
