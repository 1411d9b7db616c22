#include "openai/fields.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/spelling.hpp"
#include "openai/api_error.hpp"

namespace spillway {

namespace {

constexpr size_t excerpt_bytes = 60;

bool within_edits(std::string_view one, std::string_view other, size_t edits) {
  while (!one.empty() && !other.empty() && one[0] == other[0]) {
    one.remove_prefix(1);
    other.remove_prefix(1);
  }
  if (one.empty() || other.empty()) return one.size() + other.size() <= edits;
  return edits > 0 && (within_edits(one.substr(1), other.substr(1), edits - 1) ||
                       within_edits(one.substr(1), other, edits - 1) ||
                       within_edits(one, other.substr(1), edits - 1));
}

}  // namespace

std::string excerpt(const Json& value) {
  const std::string text = json_text(value);
  return text.size() > excerpt_bytes ? text.substr(0, excerpt_bytes) + "..." : text;
}

const Json& Fields::any(const std::string& name) {
  known_.push_back(name);
  return member(object_, name);
}

const Json& Fields::object(const std::string& name) {
  const Json& value = any(name);
  if (!value.is_null() && !value.is_object()) reject(name, "an object");
  return value;
}

std::optional<bool> Fields::flag(const std::string& name) {
  const Json& value = any(name);
  if (value.is_null()) return std::nullopt;
  if (!value.is_boolean()) reject(name, "true or false");
  return value.get<bool>();
}

std::optional<float> Fields::real(const std::string& name) {
  const Json& value = any(name);
  if (value.is_null()) return std::nullopt;
  const std::optional<double> number = number_in(value);
  if (!number) reject(name, "a number");
  return static_cast<float>(std::clamp(*number, -1e30, 1e30));
}

std::optional<int64_t> Fields::integer(const std::string& name, int64_t lowest, int64_t highest) {
  const Json& value = any(name);
  if (value.is_null()) return std::nullopt;
  // Tables of data turn 64 into 64.0.
  const double number = number_in(value).value_or(NAN);
  const bool whole =
      value.is_number_integer() || (number == std::floor(number) && std::abs(number) < 0x1p63);
  if (!whole || number < static_cast<double>(lowest) || number > static_cast<double>(highest)) {
    reject(name, fmt::format("a whole number from {} to {}", lowest, highest));
  }
  return value.is_number_integer() ? value.get<int64_t>() : static_cast<int64_t>(number);
}

std::optional<std::string> Fields::text(const std::string& name) {
  const Json& value = any(name);
  if (value.is_null()) return std::nullopt;
  if (!value.is_string()) reject(name, "a string");
  return value.get<std::string>();
}

std::vector<UnknownField> Fields::unknown() const {
  std::vector<UnknownField> unknown;
  for (auto field = object_.begin(); field != object_.end(); ++field) {
    const std::string& name = field.key();
    if (field->is_null() || std::ranges::count(known_, name) != 0 ||
        std::ranges::count(passed_over_, name) != 0) {
      continue;
    }
    std::string word = name.substr(0, excerpt_bytes);
    for (char& letter : word) letter = static_cast<char>(std::tolower(letter & 0xFF));
    const std::string nearest = nearest_word(word, known_);
    // Two letters that changed places are two edits, and max_new_tokens is four from max_tokens.
    const size_t edits = word.size() < 4 ? 1 : std::clamp<size_t>(word.size() / 3, 2, 4);
    unknown.push_back({name, nearest, within_edits(word, nearest, edits)});
  }
  return unknown;
}

std::string UnknownField::description() const {
  return fmt::format("{} is not a parameter here (the nearest is \"{}\").", excerpt(name), nearest);
}

void Fields::reject(const std::string& name, std::string_view expected) const {
  throw ApiError(
      400, fmt::format("{} must be {}, not {}.", name, expected, excerpt(member(object_, name))),
      "invalid_value", name);
}

}  // namespace spillway
