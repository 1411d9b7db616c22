#include "model/metadata.hpp"

#include <array>

#include "base/error.hpp"

namespace spillway {

namespace {

constexpr std::array<std::string_view, std::variant_size_v<Metadata::Value>> value_kinds = {
    "true or false",          "an integer",     "a real number", "text", "a list of integers",
    "a list of real numbers", "a list of texts"};

}  // namespace

void Metadata::set(std::string key, Value value) {
  entries_.insert_or_assign(std::move(key), std::move(value));
}

template <class T>
std::optional<T> Metadata::find(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  const Value& value = found->second;
  if (const T* held = std::get_if<T>(&value)) return *held;
  if constexpr (std::is_same_v<T, double>) {
    if (const auto* integer = std::get_if<int64_t>(&value)) return static_cast<double>(*integer);
  }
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
