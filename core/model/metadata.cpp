#include "model/metadata.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"

namespace spillway {

namespace {

constexpr std::array<std::string_view, std::variant_size_v<Metadata::Value>> value_kinds = {
    "true or false",          "an integer",     "a real number", "text", "a list of integers",
    "a list of real numbers", "a list of texts"};

template <class T>
constexpr bool is_list = false;
template <class Item>
constexpr bool is_list<std::vector<Item>> = true;

// The value as another type, where it has one reading as that.
template <class To, class From>
std::optional<To> converted(const From& from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (is_list<To> && is_list<From>) {
    To list;
    for (const auto& item : from) {
      const auto each = converted<typename To::value_type>(item);
      if (!each) return std::nullopt;
      list.push_back(*each);
    }
    return list;
  } else if constexpr (is_list<To>) {
    return converted<To>(std::vector{from});
  } else if constexpr (is_list<From>) {
    const bool uniform = !from.empty() && std::ranges::count(from, from[0]) == std::ssize(from);
    return uniform ? converted<To>(from[0]) : std::nullopt;
  } else if constexpr (std::is_arithmetic_v<To> && std::is_arithmetic_v<From>) {
    const auto real = static_cast<double>(from);
    const bool whole = std::abs(real) < 0x1p53 && real == std::trunc(real);
    const bool fits =
        std::is_same_v<To, bool> ? real == 0 || real == 1 : std::is_floating_point_v<To> || whole;
    return fits ? std::optional(static_cast<To>(from)) : std::nullopt;
  } else {
    return std::nullopt;
  }
}

}  // namespace

void Metadata::set(std::string key, Value value) {
  entries_.insert_or_assign(std::move(key), std::move(value));
}

template <class T>
std::optional<T> Metadata::find(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  const Value& value = found->second;
  if (auto held = std::visit([](const auto& each) { return converted<T>(each); }, value))
    return held;
  refuse("{}: {} is {}, but must be {}. Convert the model again.", origin_, key,
         value_kinds[value.index()], value_kinds[Value(T{}).index()]);
}

template <class T>
T Metadata::get(std::string_view key) const {
  std::optional<T> value = find<T>(key);
  if (!value) refuse("{} lacks the key {}. Convert the model again.", origin_, key);
  return std::move(*value);
}

#define SPILLWAY_METADATA_TYPE(...)                                           \
  template std::optional<__VA_ARGS__> Metadata::find(std::string_view) const; \
  template __VA_ARGS__ Metadata::get(std::string_view) const
SPILLWAY_METADATA_TYPE(bool);
SPILLWAY_METADATA_TYPE(int64_t);
SPILLWAY_METADATA_TYPE(double);
SPILLWAY_METADATA_TYPE(std::string);
SPILLWAY_METADATA_TYPE(Metadata::Integers);
SPILLWAY_METADATA_TYPE(Metadata::Reals);
SPILLWAY_METADATA_TYPE(Metadata::Texts);
#undef SPILLWAY_METADATA_TYPE

}  // namespace spillway
