// An input is a line that stands for a chat template, a line with a stop string, and a model's
// reply. Its stream must have each call that the whole reply has.
#include <nlohmann/json.hpp>

#include "harness.hpp"
#include "text/reply_stream.hpp"
#include "text/utf8.hpp"

namespace spillway::fuzz {
namespace {

constexpr std::string_view tools = R"([{"type": "function", "function": {"name": "f", "parameters":
  {"properties": {"a": {"type": "string"}, "b": {"type": "integer"}, "c": {"type": "array"}}}}}])";

// Whatever the order of its keys. Null for a number beyond a double's range, which a call keeps.
nlohmann::json as_json(const std::string& text) {
  const auto value = nlohmann::json::parse(text, nullptr, false);
  return value.is_discarded() ? nlohmann::json() : value;
}

std::vector<ToolCall> streamed_calls(const ReplyFormat& format, std::string_view reply) {
  ReplyStream stream(format, {.early_arguments = true});
  std::vector<ToolCall> calls;
  for (bool last = false; !last;) {
    last = reply.empty();
    const std::string_view next = reply.substr(0, last ? 0 : first_character(reply).bytes);
    reply.remove_prefix(next.size());
    using enum ReplyStream::End;
    for (const auto& [kind, text] : stream.push(next, last ? finished : not_yet)) {
      if (kind == ReplyPiece::Kind::call_start) calls.push_back({text, ""});
      if (kind == ReplyPiece::Kind::arguments) calls.back().arguments += text;
      if (kind == ReplyPiece::Kind::call_break) calls.pop_back();
    }
  }
  return calls;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto offered = std::make_shared<Json>(Json::parse(tools));
  std::string_view reply = as_text(data, size);
  if (valid_utf8_bytes(reply) < size) return 0;
  ReplyFormat format{.dialect = dialect_of(take_field(reply, '\n')), .tools = offered};
  if (const std::string stop(take_field(reply, '\n')); !stop.empty()) format.stops = {stop};

  // A stream may also hold the first calls of a section whose later ones turn out malformed.
  const std::vector<ToolCall> streamed = streamed_calls(format, reply);
  auto next = streamed.begin();
  for (const ToolCall& call : ReplyParser(format).push(reply, true).calls) {
    next = std::find_if(next, streamed.end(), [&](const ToolCall& other) {
      return other.name == call.name && as_json(other.arguments) == as_json(call.arguments);
    });
    require(next++ != streamed.end());
  }
  return 0;
}

}  // namespace spillway::fuzz
