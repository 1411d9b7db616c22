#include "text/dialects/call_section.hpp"

#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/dialects/unfinished_call.hpp"

namespace spillway {

std::vector<ToolCall> read_section(std::string_view text, CallEnd end, const ReplyFormat& format,
                                   const SectionForm& form) {
  const std::string call_begin = format.marker(form.begin);
  const std::string separator = format.marker(form.separator);
  const std::string call_end = format.marker(form.end);
  std::vector<ToolCall> calls;
  while (take(text, call_begin)) {
    const auto head = take_until(text, separator);
    std::optional<std::string_view> body = take_field(text, call_end, call_begin);
    if (!body) body = std::exchange(text, {});
    if (!head) return {};
    const std::string_view name = form.name_in(*head, *body);
    const auto read = [&](std::string_view json) { return call_with_json(name, json); };
    std::optional<ToolCall> call = read_with_last_brace(*body, end, read);
    if (!call) return {};
    calls.push_back(std::move(*call));
  }
  return trimmed(text).empty() ? calls : std::vector<ToolCall>();
}

std::string close_section(std::string_view text, const ReplyFormat& format,
                          const SectionForm& form) {
  std::string_view body = text;
  if (!take_until_last(body, format.marker(form.separator))) return {};
  const std::string closed = close_json(body);
  return closed.empty() ? "" : std::string(text.substr(0, text.size() - body.size())) + closed;
}

}  // namespace spillway
