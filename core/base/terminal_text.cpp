#include "base/terminal_text.hpp"

#include <unistd.h>

#include <cstdint>

namespace spillway {

// U+0080 to U+009F start commands too.
std::string harmless_on(int descriptor, std::string_view text) {
  if (isatty(descriptor) == 0) return std::string(text);
  std::string kept;
  for (const char letter : text) {
    const auto byte = static_cast<uint8_t>(letter);
    if (byte < 0xA0 && kept.ends_with('\xC2')) {
      kept.pop_back();
    } else if ((byte >= ' ' && byte != 0x7F) || letter == '\n' || letter == '\t') {
      kept += letter;
    }
  }
  return kept;
}

}  // namespace spillway
