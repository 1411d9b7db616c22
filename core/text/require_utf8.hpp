#pragma once

#include <string_view>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace spillway {

// Refuses text in another encoding. It begins `start` bytes into what the message calls `name`.
inline void require_utf8(std::string_view text, std::string_view name, uint64_t start = 0) {
  const size_t valid = valid_utf8_bytes(text);
  if (valid == text.size()) return;
  refuse("{} is not UTF-8: it has the byte 0x{:02X} at offset {}. Convert it to UTF-8.", name,
         static_cast<uint8_t>(text[valid]), start + valid);
}

}  // namespace spillway
