// DeepSeek: between <｜tool▁calls▁begin｜> and <｜tool▁calls▁end｜>, each call is
//
//   <｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{...}\n```<｜tool▁call▁end｜>    V3, R1
//   <｜tool▁call▁begin｜>f<｜tool▁sep｜>{...}<｜tool▁call▁end｜>                            V3.1
//
// From V3.2 on they are DSML, in an element whose name differs between the versions:
//
//   <｜DSML｜invoke name="f">
//   <｜DSML｜parameter name="key" string="true">value</｜DSML｜parameter>
//   </｜DSML｜invoke>
#include <nlohmann/json.hpp>

#include "text/dialects/call_section.hpp"
#include "text/dialects/call_text.hpp"
#include "text/dialects/families.hpp"
#include "text/dialects/xml_calls.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

std::string_view name_in_deepseek_call(std::string_view head, std::string_view& body) {
  constexpr std::string_view fence = "```";
  if (trimmed(head) != "function" || trimmed(body).starts_with('{')) return head;
  const size_t name_end = std::min(body.find_first_of("`{"), body.size());
  const std::string_view name = body.substr(0, name_end);
  body = trimmed(body.substr(name_end));
  if (take(body, fence)) take(body, "json");
  if (body.ends_with(fence)) body.remove_suffix(fence.size());
  return name;
}

constexpr SectionForm deepseek_section = {"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>",
                                          "<｜tool▁call▁end｜>", name_in_deepseek_call};

// As Python's json.dumps writes it.
std::string spaced_json(const Json& value) {
  std::string spaced;
  bool quoted = false;
  bool escaped = false;
  for (const char next : json_text(value)) {
    spaced += next;
    if (!quoted && (next == ',' || next == ':')) spaced += ' ';
    if (next == '"' && !escaped) quoted = !quoted;
    escaped = next == '\\' && !escaped;
  }
  return spaced;
}

void adapt_for_string_arguments(Json& variables) {
  copy_thinking_switch(variables);
  for (Json& message : variables["messages"]) {
    if (!has_calls(message)) continue;
    for (Json& call : message["tool_calls"]) {
      Json& arguments = call["function"]["arguments"];
      arguments = spaced_json(arguments);
    }
  }
}

// The words are those of the model card of V3.1. It is one line, so that the template's own keep
// their numbers.
std::string tools_in_system_message(std::string_view call, std::string_view between) {
  std::string jinja =
      R"({% set opening = messages[0].role == 'system' %}{% set described %})"
      R"({{ (messages[0].content if opening else '') ~ '\n\n## Tools\n)"
      R"(You have access to the following tools:\n' }}{% for tool in tools %})"
      R"({{ '\n### ' ~ tool.function.name ~ '\nDescription: ' ~ (tool.function.description or '') )"
      R"(~ '\n\nParameters: ' ~ (tool.function.parameters or {}) | tojson ~ '\n' }}{% endfor %})"
      R"({{ '\nIMPORTANT: ALWAYS adhere to this exact format for tool use:\n)"
      R"(<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>)";
  jinja += call;
  jinja += R"(<｜tool▁call▁end｜>{{additional_tool_calls}}<｜tool▁calls▁end｜>\n\nWhere:\n)"
           R"(- `tool_call_name` must be an exact match to one of the available tools\n)"
           R"(- `tool_call_arguments` must be valid JSON that strictly follows the tool\'s )"
           R"(Parameters Schema\n- For multiple tool calls, )";
  jinja += between;
  return jinja +
         R"(\n' }}{% endset %}{% set messages = [{'role': 'system', 'content': described}] )"
         R"(+ messages[1 if opening else 0:] %})";
}

}  // namespace

Dialect deepseek_dialect(TemplateSource source) {
  const bool fenced = source.mentions("tool['type']");
  Dialect dialect = {
      .family = fenced ? Dialect::Family::deepseek_v3 : Dialect::Family::deepseek_v3_1,
      .think_padding = fenced ? "\n" : "",
      .call_open = "<｜tool▁calls▁begin｜>",
      .call_close = "<｜tool▁calls▁end｜>",
      .call_start = deepseek_section.begin,
      .read_calls =
          [](std::string_view text, CallEnd end, const ReplyFormat& format) {
            return read_section(text, end, format, deepseek_section);
          },
      .close_call =
          [](std::string_view text, const ReplyFormat& format) {
            return close_section(text, format, deepseek_section);
          },
      .adapt =
          source.mentions("['arguments'] + ") ? adapt_for_string_arguments : copy_thinking_switch};
  dialect.tools_preamble =
      fenced ? tools_in_system_message(
                   R"(function<｜tool▁sep｜>tool_call_name\n```json\ntool_call_arguments\n```)",
                   "start each on a new line")
             : tools_in_system_message("tool_call_name<｜tool▁sep｜>tool_call_arguments",
                                       "chain them directly without separators or spaces");
  return dialect;
}

Dialect dsml_dialect(TemplateSource source) {
  Dialect dialect = {.family = Dialect::Family::dsml,
                     .think_padding = "",
                     .efforts = {"low", "medium", "high", "max"},
                     .call_open = "<｜DSML｜tool_calls>",
                     .call_close = "</｜DSML｜tool_calls>",
                     .tag_prefix = "｜DSML｜",
                     .read_calls = read_invokes,
                     .close_call = close_invoke,
                     .adapt = copy_thinking_switch};
  if (source.mentions("function_calls>")) {  // V3.2
    dialect.call_open = "<｜DSML｜function_calls>";
    dialect.call_close = "</｜DSML｜function_calls>";
  } else if (source.mentions(" calls>")) {  // V4.1
    dialect.call_open = "<｜DSML｜ calls>";
    dialect.call_close = "</｜DSML｜ calls>";
    dialect.tag_prefix = "｜DSML｜ ";
  }
  return dialect;
}

}  // namespace spillway
