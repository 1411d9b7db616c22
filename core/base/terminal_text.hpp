#pragma once

#include <string>
#include <string_view>

namespace spillway {

// Drops control characters if the descriptor is a terminal: neither a model's text nor a name in
// its file may send that commands.
std::string harmless_on(int descriptor, std::string_view text);

}  // namespace spillway
