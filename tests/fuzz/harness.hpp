#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "spillway/posix.hpp"

namespace spillway::fuzz {

inline void require(bool holds) {
  if (!holds) std::abort();
}

// Any other exception is a finding.
template <class Work>
void allow_refusal(Work&& work) {
  try {
    work();
  } catch (const Failure& failure) {
    if (!is_refusal(failure)) throw;
  }
}

inline std::string_view as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Removes the text up to and including `separator`, and returns what was before it.
inline std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

// The path of a file that holds `content` until the next call.
inline std::string file_holding(std::string_view content) {
  static const spw::Descriptor file(memfd_create("input", 0));
  require(ftruncate(file.get(), 0) == 0);
  require(pwrite(file.get(), content.data(), content.size(), 0) == std::ssize(content));
  return "/proc/self/fd/" + std::to_string(file.get());
}

}  // namespace spillway::fuzz
