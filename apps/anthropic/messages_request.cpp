#include "anthropic/messages_request.hpp"

#include <nlohmann/json.hpp>

#include "openai/api_error.hpp"
#include "openai/chat_body.hpp"
#include "openai/fields.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

// Claude Code starts its system prompt with such a block. It differs between requests, and would
// defeat prefix caching.
constexpr std::string_view billing_header = "x-anthropic-billing-header:";

std::string joined_text(const Json& content, const std::string& where);

std::string document_text(const Json& block, const std::string& where) {
  const Json& source = member(block, "source");
  const std::string& type = required_text(source, "type", where + ".source");
  if (type == "text") return required_text(source, "data", where + ".source");
  if (type != "content") refuse_content(where + ".source", type);
  return joined_text(member(source, "content"), where + ".source.content");
}

std::string block_text(const Json& block, const std::string& where) {
  const std::string& type = required_text(block, "type", where);
  if (type == "text") return required_text(block, "text", where);
  if (type == "tool_reference") return required_text(block, "tool_name", where);
  if (type != "document" && type != "search_result") refuse_content(where, type);
  Json text = "";
  for (const char* key : {"title", "source", "context"})
    append_paragraph(text, text_at(block, key));
  append_paragraph(text, type == "document"
                             ? document_text(block, where)
                             : joined_text(member(block, "content"), where + ".content"));
  return text;
}

std::string joined_text(const Json& content, const std::string& where) {
  if (content.is_string()) return content;
  Json text = "";
  size_t index = 0;
  for (const Json& block : optional_list(content, where)) {
    append_paragraph(text, block_text(block, fmt::format("{}[{}]", where, index++)));
  }
  return text;
}

std::string system_text(Json system) {
  if (system.is_array()) {
    for (Json& block : system) {
      if (text_at(block, "text").starts_with(billing_header)) block["text"] = "";
    }
  }
  return joined_text(system, "system");
}

Json result_message(const Json& block, const std::string& where) {
  const char* label = member(block, "is_error") == true ? "Error: " : "";
  return tool_result(required_text(block, "tool_use_id", where),
                     label + joined_text(member(block, "content"), where + ".content"));
}

// The results of tools become messages of their own, before the rest.
void add_message(const Json& given, const std::string& where, Json& messages) {
  const std::string& role = required_text(given, "role", where);
  if (role != "user" && role != "assistant" && role != "system") {
    refuse("{}.role must be user, assistant or system, not {}.", where, excerpt(role));
  }
  const Json& content = member(given, "content");
  if (!content.is_string() && !content.is_array()) {
    refuse("{}.content must be a string or a list, not {}.", where, excerpt(content));
  }
  Json message = {{"role", role}, {"content", content.is_string() ? content : Json("")}};
  const size_t before = messages.size();
  for (size_t index = 0; content.is_array() && index < content.size(); ++index) {
    const Json& block = content[index];
    const std::string place = fmt::format("{}.content[{}]", where, index);
    const std::string& type = required_text(block, "type", place);
    if (type == "tool_result") {
      messages.push_back(result_message(block, place));
    } else if (type == "tool_use") {
      message["tool_calls"].push_back(function_call(required_text(block, "id", place),
                                                    required_text(block, "name", place),
                                                    member(block, "input")));
    } else if (type == "thinking") {
      append_paragraph(message["reasoning_content"], required_text(block, "thinking", place));
    } else if (type != "redacted_thinking") {
      append_paragraph(message["content"], block_text(block, place));
    }
  }
  if (messages.size() == before || !text_at(message, "content").empty() || has_calls(message)) {
    messages.push_back(std::move(message));
  }
}

Json chat_messages(Fields& fields) {
  const Json& given = fields.any("messages");
  if (!given.is_array() || given.empty()) fields.reject("messages", "a list of one or more");
  Json messages = Json::array();
  if (std::string system = system_text(fields.any("system")); !system.empty()) {
    messages.push_back({{"role", "system"}, {"content", std::move(system)}});
  }
  for (size_t index = 0; index < given.size(); ++index) {
    add_message(given[index], fmt::format("messages[{}]", index), messages);
  }
  return messages;
}

void read_tools(Fields& fields, Json& chat) {
  size_t index = 0;
  for (const Json& tool : optional_list(fields.any("tools"), "tools")) {
    const std::string where = fmt::format("tools[{}]", index++);
    if (const Json& type = member(tool, "type"); type.is_null() || type == "custom") {
      chat["tools"].push_back(
          function_tool(required_text(tool, "name", where), tool, member(tool, "input_schema")));
    } else if (type == "function") {
      refuse("{} is in OpenAI's form. Here a tool has a name and an input_schema.", where);
    } else {
      note_hosted_tool();
    }
  }
  const Json& choice = fields.object("tool_choice");
  if (choice.is_null()) return;
  const std::string& type = required_text(choice, "type", "tool_choice");
  if (type == "tool") {
    chat["tool_choice"] = function_choice(required_text(choice, "name", "tool_choice"));
  } else if (type == "auto" || type == "any" || type == "none") {
    chat["tool_choice"] = type == "any" ? "required" : type;
  } else {
    refuse("tool_choice.type must be auto, any, tool or none, not {}.", excerpt(type));
  }
  if (member(choice, "disable_parallel_tool_use") == true) chat["parallel_tool_calls"] = false;
}

void read_output_config(Fields& fields, Json& chat) {
  Fields config(fields.object("output_config"));
  if (const auto effort = config.text("effort")) chat["reasoning_effort"] = *effort;
  // The second is its name in the beta.
  for (const Json* format : {&config.object("format"), &fields.object("output_format")}) {
    if (format->is_null()) continue;
    if (member(*format, "type") != "json_schema") {
      refuse("the output's format must have the type json_schema, not {}.", excerpt(*format));
    }
    chat["response_format"] = {
        {"type", "json_schema"},
        {"json_schema", {{"name", "output"}, {"schema", member(*format, "schema")}}}};
  }
}

std::optional<bool> read_thinking(Fields& fields) {
  const Json& thinking = fields.object("thinking");
  if (thinking.is_null()) return fields.flag("enable_thinking");
  const std::string& type = required_text(thinking, "type", "thinking");
  if (type == "enabled" || type == "adaptive" || type == "between_tools") return true;
  if (type == "disabled") return false;
  refuse("thinking.type must be enabled, adaptive, between_tools or disabled, not {}.",
         excerpt(type));
}

}  // namespace

Json chat_body_of_messages(const Json& body, bool thinks_unasked) {
  require_object(body);
  Fields fields(body);
  Json chat = other_fields(body, messages_parameters,
                           {"betas", "cache_control", "container", "context_management",
                            "diagnostics", "inference_geo", "speed"});
  chat["messages"] = chat_messages(fields);
  read_tools(fields, chat);
  read_output_config(fields, chat);
  if (const Json& stops = fields.any("stop_sequences"); !stops.is_null()) {
    chat["stop"] = optional_list(stops, "stop_sequences");
  }
  chat["enable_thinking"] = read_thinking(fields).value_or(thinks_unasked);
  return chat;
}

}  // namespace spillway
