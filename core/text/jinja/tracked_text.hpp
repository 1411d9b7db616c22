#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/jinja/limits.hpp"
#include "text/origin.hpp"

namespace spillway::jinja {

// A string in which every byte remembers who wrote it, through all that a template does to it.
// NOLINTNEXTLINE(bugprone-exception-escape): the allocators are all equal, so a move takes no room
class Text {
 public:
  static constexpr size_t npos = std::string::npos;
  enum class Side { left, right, both };

  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::program) { append(bytes, origin); }

  std::string_view view() const { return bytes_; }
  std::span<const Origin> origins() const { return origins_; }
  size_t size() const { return bytes_.size(); }

  void append(std::string_view bytes, Origin origin = Origin::program);
  void append(const Text& other, size_t start = 0, size_t bytes = npos);
  Text slice(size_t start, size_t bytes = npos) const;

  size_t find(std::string_view needle, size_t start = 0) const;
  // The offset of each character, and then the size.
  Vector<uint32_t> character_offsets() const;

  // These follow Python's str. With no characters or separator, they go by white space.
  Text strip(Side side, std::optional<std::string_view> characters = {}) const;
  Vector<Text> split(std::optional<std::string_view> separator, int64_t most = -1) const;
  Text replace(std::string_view old, const Text& replacement, int64_t most = -1) const;

  // Letter by letter, by Unicode's simple mappings.
  enum class Case { lower, upper, capitalized, title };
  Text with_case(Case wanted) const;

 private:
  void make_room(size_t bytes) const;

  std::basic_string<char, std::char_traits<char>, Budgeted<char>> bytes_;
  Vector<Origin> origins_;
};

}  // namespace spillway::jinja
