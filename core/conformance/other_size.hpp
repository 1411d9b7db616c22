// A struct that starts with `size`, as an older or a newer host lays it out.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "base/error.hpp"

namespace spillway::conformance {

template <class Struct>
class OtherSize {
 public:
  static constexpr uint32_t longer = sizeof(Struct) + 16;

  // The fields of `fields` that lie within `size`, and a mark in every byte after them.
  explicit OtherSize(const Struct& fields, uint32_t size = longer) : size_(size) {
    std::memset(&memory_, mark, sizeof memory_);
    std::memcpy(&memory_.fields, &fields, known_bytes());
    memory_.fields.size = size;
  }

  Struct* get() { return &memory_.fields; }
  Struct* operator->() { return get(); }

  // False when the plugin refuses a shorter struct than its own, which it may.
  template <class Call>
  bool accepted_by(Call&& call) {
    try {
      call(get());
    } catch (const Failure& failure) {
      if (size_ >= sizeof(Struct) || failure.status() != SPW_UNSUPPORTED) throw;
      return false;
    }
    return true;
  }

  void require_honoured(std::string_view name) const {
    if (memory_.fields.size != size_) {
      fail("the size of an {} was changed from {} to {}.", name, size_, memory_.fields.size);
    }
    const auto rest = std::as_bytes(std::span(&memory_, 1)).subspan(known_bytes());
    if (std::ranges::count(rest, std::byte{mark}) != std::ssize(rest)) {
      fail("an {} of {} bytes was written beyond its first {}.", name, size_, known_bytes());
    }
  }

 private:
  static constexpr int mark = 0xa5;

  size_t known_bytes() const { return std::min<size_t>(size_, sizeof(Struct)); }

  uint32_t size_;
  struct {
    Struct fields;
    std::array<std::byte, longer - sizeof(Struct)> later_fields;
  } memory_;
};

}  // namespace spillway::conformance
