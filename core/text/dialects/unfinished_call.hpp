// How a call is read while it is being written. A dialect's `close_call` cuts the text where it is
// still certain, puts a placeholder there, and closes all that is open. Its usual reader then makes
// a call of that, whose arguments are right up to the placeholder.
//
// Each close_ function gives "" where there is no such place.
#pragma once

#include <optional>
#include <span>

#include "text/dialects/value_schema.hpp"
#include "text/reply_parser.hpp"

namespace spillway {

// The rest of a string. It is a noncharacter: a model that writes one only delays what follows.
inline constexpr std::string_view unwritten_text = "\uFDD0";

// Keeps `closers` at what would close the open brackets. False if they nest too deep.
bool track_brackets(char next, std::string& closers);

// Words may come before the first brace.
std::string close_json(std::string_view text);
std::string close_json_call(std::string_view text, const ReplyFormat& format);
// For typed_value. The value runs up to the first of `ends`.
std::string close_argument(const JsonTypes& types, std::string_view text,
                           std::span<const std::string> ends);

// Cuts the last call's arguments at the placeholder. Gives nothing without one, or unless the
// functions were offered.
std::vector<ToolCall> up_to_unwritten(std::vector<ToolCall> calls, const ReplyFormat& format);

// What must follow `start` to make it the JSON object `whole`, if anything can.
std::optional<std::string> rest_of_arguments(std::string_view start, std::string_view whole);

}  // namespace spillway
