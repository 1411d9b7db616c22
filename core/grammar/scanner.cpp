#include "grammar/scanner.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.hpp"
#include "grammar/char_set.hpp"
#include "text/utf8.hpp"

namespace spillway::grammar {
namespace {

constexpr size_t most_source_bytes = 1U << 20U;
constexpr size_t most_open_groups = 100;

}  // namespace

Scanner::Scanner(std::string_view source, std::string what)
    : source_(source), rest_(source), what_(std::move(what)) {
  if (source.size() > most_source_bytes) {
    refuse("{} has {} bytes, and the limit is {}.", what_, source.size(), most_source_bytes);
  }
  rest_.remove_prefix(valid_utf8_bytes(source));
  if (!at_end()) reject("this is not UTF-8");
  rest_ = source;
}

bool Scanner::next_is_any(std::string_view bytes) const {
  return !at_end() && bytes.find(rest_[0]) != std::string_view::npos;
}

bool Scanner::take(std::string_view word) {
  if (!rest_.starts_with(word)) return false;
  rest_.remove_prefix(word.size());
  return true;
}

void Scanner::expect(std::string_view word) {
  if (!take(word)) reject(fmt::format("expected {}", word));
}

std::string_view Scanner::take_while(std::string_view bytes) {
  const std::string_view taken = rest_.substr(0, rest_.find_first_not_of(bytes));
  rest_.remove_prefix(taken.size());
  return taken;
}

std::string_view Scanner::take_until(std::string_view bytes) {
  const std::string_view taken = rest_.substr(0, rest_.find_first_of(bytes));
  rest_.remove_prefix(taken.size());
  return taken;
}

char32_t Scanner::take_character() {
  if (at_end()) reject("it ends too early");
  const Utf8Character character = first_character(rest_);
  rest_.remove_prefix(character.bytes);
  return character.code;
}

char32_t Scanner::take_hex(size_t digits) {
  const std::string_view text = rest_.substr(0, digits);
  uint32_t code = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), code, 16);
  if (error != std::errc() || end != text.end() || text.size() != digits || code > last_character) {
    reject(fmt::format("expected a character's code in {} hexadecimal digits", digits));
  }
  rest_.remove_prefix(digits);
  return code;
}

std::optional<size_t> Scanner::take_count() {
  const std::string_view digits = take_while("0123456789");
  if (digits.empty()) return std::nullopt;
  int32_t count = 0;
  if (std::from_chars(digits.begin(), digits.end(), count).ec != std::errc()) {
    reject("this number is too large");
  }
  return count;
}

std::optional<Scanner::Repeat> Scanner::take_repeat(std::string_view blanks) {
  if (take("*")) return Repeat{0, Grammar::unbounded};
  if (take("+")) return Repeat{1, Grammar::unbounded};
  if (take("?")) return Repeat{0, 1};
  const std::string_view before = rest_;
  if (!take("{")) return std::nullopt;
  const auto take_bound = [&] {
    take_while(blanks);
    const std::optional<size_t> count = take_count();
    take_while(blanks);
    return count;
  };
  const std::optional<size_t> least = take_bound();
  const std::optional<size_t> most = take(",") ? take_bound() : least;
  if ((!least && !most) || !take("}")) {
    rest_ = before;
    return std::nullopt;
  }
  if (most && least > most) reject("the repeat's least count is above its greatest");
  return Repeat{least.value_or(0), most.value_or(Grammar::unbounded)};
}

void Scanner::open_group() {
  if (++open_groups_ > most_open_groups) {
    reject(fmt::format("groups nest more than {} levels deep", most_open_groups));
  }
}

void Scanner::close_group() {
  expect(")");
  --open_groups_;
}

void Scanner::reject(std::string_view cause) const {
  const std::string_view before = source_.substr(0, source_.size() - rest_.size());
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  refuse("{}, line {}, column {}: {}.", what_, std::ranges::count(before, '\n') + 1,
         std::ranges::count_if(line, starts_character) + 1, cause);
}

}  // namespace spillway::grammar
