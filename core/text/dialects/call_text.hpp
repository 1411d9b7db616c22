// What the dialects share to read the marked text of a call.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "text/reply_parser.hpp"

namespace spillway {

std::string_view trimmed(std::string_view text);
std::string_view without_last_break(std::string_view text);

// Takes white space and `word` off the start of `text`, if they are there.
bool take(std::string_view& text, std::string_view word);
// Takes all up to and with the first `end`, and returns what came before it.
std::optional<std::string_view> take_until(std::string_view& text, std::string_view end);
std::optional<std::string_view> take_until_last(std::string_view& text, std::string_view end);
// Takes the text up to `close`, or up to `next` if that comes first, as when `close` is left out.
std::optional<std::string_view> take_field(std::string_view& text, std::string_view close,
                                           std::string_view next);

// How many more times `open` occurs than `close`.
int64_t unclosed(std::string_view text, std::string_view open, std::string_view close);
// Whether the marker that ends this text may be that of a call which one of its values quotes.
bool ends_in_quoted_call(std::string_view text, const ReplyFormat& format);

// A discarded value if the text is not JSON.
Json json_in(std::string_view text);
// Also reads line breaks in strings, a comma after the last item, and closing brackets to spare.
Json mended_json_in(std::string_view text);
// Also reads True, False and None: templates show earlier calls so, and the model follows them.
Json literal_in(std::string_view text);

// Each gives nothing unless the name is one word and the arguments are an object.
std::optional<ToolCall> call_of(std::string_view name, const Json& arguments);
std::optional<ToolCall> call_with_json(std::string_view name, std::string_view arguments);
// From {"name": "f", "arguments": {...}}, where Llama says "parameters".
std::optional<ToolCall> described_call(const Json& call);

// Tries again with a brace at the end, if that is the only place where one can be missing.
std::optional<ToolCall> read_with_last_brace(
    std::string_view text, CallEnd end,
    const std::function<std::optional<ToolCall>(std::string_view)>& read);

std::vector<ToolCall> listed(std::optional<ToolCall> call);

}  // namespace spillway
