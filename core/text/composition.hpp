#pragma once

#include <string>
#include <string_view>

namespace spillway {

// The text in Unicode's Normalization Form C. Bytes that are not UTF-8 stay as they are.
std::string composed(std::string_view text);

// A start of `text`, which is not empty, that composes with nothing after it.
std::string_view first_composition_unit(std::string_view text);

}  // namespace spillway
