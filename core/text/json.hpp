#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace spillway {

// Keeps keys in order, because a template shows them to the model in that order.
using Json = nlohmann::ordered_json;

inline constexpr size_t max_json_depth = 64;
inline constexpr size_t max_json_keys = 4096;  // in one object, whose look-up is linear
inline constexpr size_t max_json_values = 1'000'000;

// Refuses text that is not JSON or is past the limits, calling it `what`.
Json parse_json(std::string_view text, std::string_view what);

// Compact, with U+FFFD for bytes that are not UTF-8.
std::string json_text(const Json& value);

// Null if `object` is not an object, or lacks the key. Clients send null and nothing alike.
const Json& member(const Json& object, std::string_view key);

}  // namespace spillway
