// Llama 3: the whole answer is {"name": "f", "parameters": {...}}, or several between semicolons.
#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/unfinished_call.hpp"

namespace spillway {
namespace {

// One outside JSON's strings, or else the end.
size_t first_bare_semicolon(std::string_view text) {
  bool quoted = false;
  for (size_t at = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == ';' && !quoted) return at;
    if (text[at] == '"') quoted = !quoted;
  }
  return text.size();
}

// With no marker to go by, only an offered name counts.
std::vector<ToolCall> read_llama3_calls(std::string_view text, CallEnd /*end*/,
                                        const ReplyFormat& format) {
  std::vector<ToolCall> calls;
  while (!trimmed(text).empty()) {
    const size_t end = first_bare_semicolon(text);
    const auto call = described_call(mended_json_in(text.substr(0, end)));
    if (!call || !format.offers(call->name)) return {};
    calls.push_back(*call);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return calls;
}

}  // namespace

Dialect llama3_dialect() {
  return {.family = Dialect::Family::llama3,
          .read_calls = read_llama3_calls,
          .close_call = close_json_call};
}

}  // namespace spillway
