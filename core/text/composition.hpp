#pragma once

#include <string>
#include <string_view>

namespace spillway {

// The text in Unicode's Normalization Form C. Bytes that are not UTF-8 stay as they are.
std::string composed(std::string_view text);

}  // namespace spillway
