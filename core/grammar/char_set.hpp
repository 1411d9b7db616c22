#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

namespace spillway::grammar {

inline constexpr char32_t last_character = 0x10FFFF;

struct Range {
  char32_t first = 0;
  char32_t last = 0;
  auto operator<=>(const Range&) const = default;  // NOLINT(modernize-use-nullptr)
};

// A set of Unicode scalar values, so never of surrogates.
class CharSet {
 public:
  CharSet() = default;
  explicit CharSet(std::vector<Range> ranges);  // in any order
  static CharSet all() { return between(0, last_character); }
  static CharSet between(char32_t first, char32_t last);
  static CharSet of(std::u32string_view characters);

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  bool operator==(const CharSet& other) const { return ranges_ == other.ranges_; }
  bool operator<(const CharSet& other) const { return ranges_ < other.ranges_; }

  bool contains(char32_t character) const;
  const std::vector<Range>& ranges() const { return ranges_; }  // sorted, and none touch

 private:
  std::vector<Range> ranges_;
};

// A range for each place of a numeral, the highest first. It stands for all their combinations.
using DigitRanges = std::vector<Range>;

// The numbers of `range`, as numerals of `places` digits. All but the first digit have `bits` bits.
std::vector<DigitRanges> split_by_digits(Range range, unsigned places, unsigned bits);

// The bytes of exactly these characters.
std::vector<DigitRanges> utf8_ranges(const CharSet& characters);

}  // namespace spillway::grammar
