#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace spillway {

// Keeps keys in order, because a template shows them to the model in that order.
using Json = nlohmann::ordered_json;

inline constexpr size_t max_json_depth = 64;
inline constexpr size_t max_json_keys = 4096;  // in one object, whose look-up is linear
inline constexpr size_t max_json_values = 1'000'000;
// Keys, strings, lists and objects, each of which takes several times the memory of a number.
inline constexpr size_t max_json_allocations = 200'000;

// Refuses text that is not JSON or is past the limits, calling it `what`. A number with more digits
// than 64 bits hold becomes a verbatim value.
Json parse_json(std::string_view text, std::string_view what, size_t most_values = max_json_values);

// Compact, with U+FFFD for bytes that are not UTF-8.
std::string json_text(const Json& value);

// A value that json_text writes as this text, which must be JSON. The library's dump() cannot.
Json verbatim_json(std::string_view text);
bool is_verbatim(const Json& value);

// The nearest double, if the value is a number, verbatim or not.
std::optional<double> number_in(const Json& value);

// The value itself and all within it.
size_t count_values(const Json& value);

// Null if `object` is not an object, or lacks the key. Clients send null and nothing alike.
const Json& member(const Json& object, std::string_view key);

}  // namespace spillway
