#include "grammar/char_set.hpp"

#include <algorithm>
#include <array>

namespace spillway::grammar {
namespace {

constexpr Range surrogates = {0xD800, 0xDFFF};

void split(Range range, unsigned places, unsigned bits, std::vector<DigitRanges>& result) {
  for (unsigned place = 1; place < places; ++place) {
    const char32_t low = (1U << (bits * place)) - 1;
    if ((range.first | low) == (range.last | low)) break;
    const bool starts_inside = (range.first & low) != 0;
    if (!starts_inside && (range.last & low) == low) continue;
    const char32_t cut = starts_inside ? range.first | low : (range.last & ~low) - 1;
    split({range.first, cut}, places, bits, result);
    split({cut + 1, range.last}, places, bits, result);
    return;
  }
  DigitRanges& digits = result.emplace_back();
  for (unsigned place = places; place-- > 0;) {
    const char32_t mask = digits.empty() ? ~0U : (1U << bits) - 1;
    digits.push_back(
        {(range.first >> (bits * place)) & mask, (range.last >> (bits * place)) & mask});
  }
}

}  // namespace

CharSet::CharSet(std::vector<Range> ranges) {
  const auto append = [this](char32_t first, char32_t last) {
    if (first > last) return;
    if (ranges_.empty() || first > ranges_.back().last + 1) return ranges_.push_back({first, last});
    ranges_.back().last = std::max(ranges_.back().last, last);
  };
  std::ranges::sort(ranges);
  for (const Range& range : ranges) {
    append(range.first, std::min<char32_t>(range.last, surrogates.first - 1));
  }
  for (const Range& range : ranges) {
    append(std::max<char32_t>(range.first, surrogates.last + 1),
           std::min(range.last, last_character));
  }
}

CharSet CharSet::between(char32_t first, char32_t last) {
  return CharSet(std::vector{Range{first, last}});
}

CharSet CharSet::of(std::u32string_view characters) {
  std::vector<Range> ranges;
  for (const char32_t character : characters) ranges.push_back({character, character});
  return CharSet(std::move(ranges));
}

CharSet CharSet::operator~() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const Range& range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.push_back({next, last_character});
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

bool CharSet::contains(char32_t character) const {
  const auto found = std::ranges::lower_bound(ranges_, character, {}, &Range::last);
  return found != ranges_.end() && found->first <= character;
}

std::vector<DigitRanges> split_by_digits(Range range, unsigned places, unsigned bits) {
  std::vector<DigitRanges> result;
  if (range.first <= range.last) split(range, places, bits, result);
  return result;
}

std::vector<DigitRanges> utf8_ranges(const CharSet& characters) {
  // By length, from table 3-6 of the Unicode Standard.
  constexpr std::array<char32_t, 5> starts = {0, 0x80, 0x800, 0x10000, last_character + 1};
  constexpr std::array<char32_t, 4> lead_bits = {0, 0xC0, 0xE0, 0xF0};
  std::vector<DigitRanges> result;
  for (const Range& range : characters.ranges()) {
    for (unsigned more = 0; more < lead_bits.size(); ++more) {
      const Range part = {std::max(range.first, starts[more]),
                          std::min<char32_t>(range.last, starts[more + 1] - 1)};
      for (DigitRanges& bytes : split_by_digits(part, more + 1, 6)) {
        for (size_t at = 0; at < bytes.size(); ++at) {
          const char32_t marks = at == 0 ? lead_bits[more] : 0x80;
          bytes[at] = {bytes[at].first | marks, bytes[at].last | marks};
        }
        result.push_back(std::move(bytes));
      }
    }
  }
  return result;
}

}  // namespace spillway::grammar
