// Qwen: <tool_call> holds {"name": "f", "arguments": {...}}, or in Qwen3-Coder and from Qwen3.5 on
//
//   <function=f>\n<parameter=key>\nvalue\n</parameter>\n</function>
//
// MiMo writes the second form with no line breaks around a value.
#include <nlohmann/json.hpp>

#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/dialects/xml_calls.hpp"

namespace spillway {
namespace {

constexpr std::string_view qwen_function = "<function=";

XmlTags qwen_tags() { return {"function", "parameter", "="}; }

std::vector<ToolCall> read_qwen_calls(std::string_view text, CallEnd end,
                                      const ReplyFormat& format) {
  if (trimmed(text).starts_with(qwen_function)) {
    return read_xml_calls(text, end, format, qwen_tags());
  }
  const auto read = [](std::string_view json) { return described_call(mended_json_in(json)); };
  return listed(read_with_last_brace(text, end, read));
}

std::string close_qwen_call(std::string_view text, const ReplyFormat& format) {
  return trimmed(text).starts_with(qwen_function) ? close_xml_call(text, format, qwen_tags())
                                                  : close_json(text);
}

}  // namespace

Dialect qwen_dialect(TemplateSource source) {
  const bool mimo =
      source.mentions("value_1</parameter>") || source.mentions("<tool_call><function=");
  Dialect dialect = {.family = Dialect::Family::qwen,
                     .think_padding = mimo ? "" : "\n",
                     .call_open = "<tool_call>",
                     .call_close = "</tool_call>",
                     .call_start = qwen_function,
                     .values_in_lines = !mimo,
                     .read_calls = read_qwen_calls,
                     .close_call = close_qwen_call};
  if (source.mentions("'xhigh'")) dialect.efforts = {"low", "medium", "xhigh"};
  return dialect;
}

}  // namespace spillway
