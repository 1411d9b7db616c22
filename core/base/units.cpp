#include "base/units.hpp"

#include <fmt/core.h>

#include <array>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>

namespace spillway {

namespace {

std::string scaled_size(uint64_t bytes, double base, std::string_view suffix) {
  auto value = static_cast<double>(bytes);
  if (value < base) return fmt::format("{} B", bytes);
  constexpr std::string_view prefixes = "KMGTPE";
  size_t prefix = 0;
  for (value /= base; value >= base; value /= base) ++prefix;
  return fmt::format("{:.1f} {}{}", value, prefixes[prefix], suffix);
}

}  // namespace

std::optional<uint64_t> parse_size(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [rest, status] = std::from_chars(text.data(), end, value, std::chars_format::fixed);
  if (status != std::errc() || !(value >= 0)) return std::nullopt;

  std::string unit;
  for (const unsigned char letter : std::string_view(rest, end)) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(letter));
  }
  if (!unit.empty() && unit != "b") {
    const size_t prefix = std::string_view("kmgt").find(unit[0]);
    const std::string tail = unit.substr(1);
    if (prefix == std::string_view::npos) return std::nullopt;
    if (!tail.empty() && tail != "i" && tail != "ib" && tail != "b") return std::nullopt;
    value *= std::pow(tail == "b" ? 1000 : 1024, prefix + 1);
  }
  if (value >= 0x1p62) return std::nullopt;
  return static_cast<uint64_t>(std::llround(value));
}

std::string binary_size(uint64_t bytes) { return scaled_size(bytes, 1024, "iB"); }

std::string decimal_size(uint64_t bytes) { return scaled_size(bytes, 1000, "B"); }

uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace spillway
