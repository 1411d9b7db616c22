// An input is a chat template. A form feed and a request's JSON may follow, in place of the usual.
#include <nlohmann/json.hpp>

#include "harness.hpp"
#include "text/chat_template.hpp"

namespace spillway::fuzz {
namespace {

constexpr std::string_view usual_request = R"({
  "messages": [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " Wetter in Z\u00fcrich?\n"},
    {"role": "assistant", "content": "<think>\nAsk.\n</think>", "tool_calls": [
      {"id": "abc123XYZ", "function": {"name": "f", "arguments": {"a": [1.5, null]}}}]},
    {"role": "tool", "tool_call_id": "abc123XYZ", "content": "rain"}],
  "tools": [{"type": "function", "function": {"name": "f", "description": "It's f.", "parameters":
    {"type": "object", "properties": {"a": {"type": "array"}}, "required": ["a"]}}}]})";

// Whatever is not <s> is one unknown token a character.
Tokenizer least_tokenizer() {
  return Tokenizer({.spellings = {"<unk>", "<s>"},
                    .kinds = {TokenKind::unknown, TokenKind::control},
                    .scores = {0, 0},
                    .bos = 1,
                    .unknown = 0});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Tokenizer tokenizer = least_tokenizer();
  static const Json usual = Json::parse(usual_request);
  std::string_view rest = as_text(data, size);
  const std::string source(take_field(rest, '\f'));
  allow_refusal([&] {
    const ChatTemplate chat(tokenizer, source);
    const Json given = rest.empty() ? Json() : parse_json(rest, "the request");
    const Json& request = rest.empty() ? usual : given;
    const bool takes_tools = source.find("tools") != std::string::npos;
    chat.apply(member(request, "messages"),
               {.tools = takes_tools ? &member(request, "tools") : nullptr,
                .variables = &member(request, "variables"),
                .now = 0,
                .context = 4096});
  });
  return 0;
}

}  // namespace spillway::fuzz
