// Llama 3: the whole answer is {"name": "f", "parameters": {...}}, or several between semicolons.
#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"

namespace spillway {
namespace {

// With no marker to go by, only an offered name counts.
std::vector<ToolCall> read_llama3_calls(std::string_view text, const ReplyFormat& format) {
  std::vector<ToolCall> calls;
  size_t start = 0;
  for (size_t end = 0; end <= text.size(); ++end) {
    if (end < text.size() && text[end] != ';') continue;
    const auto call = described_call(json_in(text.substr(start, end - start)));
    if (!call || !format.offers(call->name)) continue;
    calls.push_back(*call);
    start = end + 1;
  }
  if (start < text.size() && !trimmed(text.substr(start)).empty()) calls.clear();
  return calls;
}

}  // namespace

Dialect llama3_dialect() { return {.read_calls = read_llama3_calls}; }

}  // namespace spillway
