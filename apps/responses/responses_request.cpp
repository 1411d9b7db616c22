#include "responses/responses_request.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "openai/api_error.hpp"
#include "openai/chat_body.hpp"
#include "openai/fields.hpp"
#include "openai/parameters.hpp"
#include "openai/query.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

// With the value that a response gives where the request has none.
constexpr std::pair<const char*, const char*> echoed_fields[] = {
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"previous_response_id", "null"},
    {"reasoning", "null"},
    {"store", "true"},
    {"temperature", "null"},
    {"text", R"({"format":{"type":"text"}})"},
    {"tool_choice", R"("auto")"},
    {"tools", "[]"},
    {"top_p", "null"}};

[[noreturn]] void refuse_missing(std::string_view id, const char* code, const char* parameter) {
  throw ApiError(400,
                 fmt::format("{} was not found. Responses are kept in memory, the oldest are "
                             "dropped, and each API key has its own. Send the whole conversation.",
                             excerpt(id)),
                 code, parameter);
}

std::string joined_text(const Json& content, const std::string& where) {
  if (content.is_string()) return content;
  Json text = "";
  size_t index = 0;
  for (const Json& part : optional_list(content, where)) {
    const std::string place = fmt::format("{}[{}]", where, index++);
    const std::string& type = required_text(part, "type", place);
    if (!type.ends_with("text") && type != "refusal") refuse_content(place, type);
    append_paragraph(text, required_text(part, type == "refusal" ? "refusal" : "text", place));
  }
  return text;
}

// Gathers items into a chat's messages. The assistant's items of one turn make one message.
class Conversation {
 public:
  Conversation(ResponseStore& store, size_t owner) : store_(store), owner_(owner) {}

  void resume(const std::string& id) {
    const auto previous = store_.find(owner_, id);
    if (!previous) refuse_missing(id, "previous_response_not_found", "previous_response_id");
    messages_ = recall(previous->messages);
    for (const std::string& item : previous->output) add(recall(item), "previous_response_id");
  }

  void add(const Json& item, const std::string& where) {
    std::string_view type = text_at(item, "type");
    if (type.empty())
      type = item.contains("role") || !item.contains("id") ? "message" : "item_reference";
    if (type == "message") {
      add_message(item, where);
    } else if (type == "reasoning") {
      const char* key = member(item, "content").empty() ? "summary" : "content";
      const std::string text = joined_text(member(item, key), fmt::format("{}.{}", where, key));
      if (!text.empty()) append_paragraph(turn()["reasoning_content"], text);
    } else if (type == "function_call") {
      add_call(item, where, member(item, "arguments"));
    } else if (type == "custom_tool_call") {
      add_call(item, where, {{custom_parameter, required_text(item, "input", where)}});
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      messages_.push_back(tool_result(required_text(item, "call_id", where),
                                      joined_text(member(item, "output"), where + ".output")));
    } else if (type == "item_reference") {
      add(referred_item(required_text(item, "id", where)), where);
    } else {
      refuse(
          "{} has the type '{:.60}', but only messages, reasoning, and calls of functions and "
          "custom tools with their outputs are supported.",
          where, type);
    }
  }

  Json take() && { return std::move(messages_); }

 private:
  Json& turn() {
    if (messages_.empty() || !has_role(messages_.back(), "assistant")) {
      messages_.push_back({{"role", "assistant"}, {"content", ""}});
    }
    return messages_.back();
  }

  void add_message(const Json& item, const std::string& where) {
    const std::string& role = required_text(item, "role", where);
    std::string text = joined_text(member(item, "content"), where + ".content");
    if (role == "assistant") return append_paragraph(turn()["content"], text);
    if (role != "user" && role != "system" && role != "developer") {
      refuse("{}.role must be user, assistant, system or developer, not {}.", where, excerpt(role));
    }
    messages_.push_back({{"role", role}, {"content", std::move(text)}});
  }

  void add_call(const Json& item, const std::string& where, Json arguments) {
    const std::string name =
        function_name(text_at(item, "namespace"), required_text(item, "name", where));
    turn()["tool_calls"].push_back(
        function_call(required_text(item, "call_id", where), name, std::move(arguments)));
  }

  Json referred_item(const std::string& id) {
    const size_t first = id.find('_');
    const size_t last = id.rfind('_');
    const auto response =
        first < last ? store_.find(owner_, "resp" + id.substr(first, last - first)) : nullptr;
    size_t index = SIZE_MAX;
    if (response) std::from_chars(id.data() + last + 1, id.data() + id.size(), index);
    if (!response || index >= response->output.size())
      refuse_missing(id, "item_not_found", "input");
    return recall(response->output[index]);
  }

  // A short body must not call up more than a long one could hold.
  Json recall(const std::string& stored) {
    if ((recalled_bytes_ += stored.size()) > most_query_bytes) {
      throw ApiError(400,
                     fmt::format("the earlier responses are larger than the limit of {}.",
                                 binary_size(most_query_bytes)),
                     "context_length_exceeded", "input");
    }
    return parse_json(stored, "an earlier response");
  }

  ResponseStore& store_;
  size_t owner_;
  Json messages_ = Json::array();
  uint64_t recalled_bytes_ = 0;
};

Json read_conversation(Fields& fields, Conversation conversation) {
  const auto previous = fields.text("previous_response_id");
  if (previous) conversation.resume(*previous);
  const Json& input = fields.any("input");
  if (input.is_string()) {
    conversation.add({{"role", "user"}, {"content", input}}, "input");
  } else if (!(input.is_array() || input.is_null()) || (input.empty() && !previous)) {
    fields.reject("input", "a string or a list of one or more items");
  }
  for (size_t index = 0; input.is_array() && index < input.size(); ++index) {
    blaming("input", [&] { conversation.add(input[index], fmt::format("input[{}]", index)); });
  }
  return std::move(conversation).take();
}

void refuse_what_cannot_be_done(Fields& fields) {
  if (fields.flag("background") == true) refuse_unsupported("background", "Stream the response.");
  if (!fields.any("conversation").is_null()) {
    refuse_unsupported("conversation", "Use previous_response_id.");
  }
  if (!fields.any("prompt").is_null()) refuse_unsupported("prompt", "Use instructions.");
  const auto is_logprobs = [](const Json& name) { return name == "message.output_text.logprobs"; };
  const Json& included = optional_list(fields.any("include"), "include");
  if (std::any_of(included.begin(), included.end(), is_logprobs)) {
    refuse_unsupported("include", "For logprobs, use /v1/chat/completions.");
  }
}

Json response_format(const Json& format) {
  const Json& type = member(format, "type");
  if (type == "text" || type == "json_object") return format;
  if (type != "json_schema" || member(format, "schema").is_null()) {
    throw ApiError(400,
                   fmt::format("text.format must have the type text or json_object, or json_schema "
                               "and a schema, not {}.",
                               excerpt(format)),
                   "invalid_value", "text");
  }
  return {{"type", "json_schema"}, {"json_schema", other_fields(format, {}, {"type"})}};
}

}  // namespace

Json chat_body_of_responses(const Json& body, ResponseStore& store, size_t owner,
                            ResponsePlan& plan) {
  require_object(body);
  Fields fields(body);
  refuse_what_cannot_be_done(fields);
  Json chat = other_fields(body, responses_parameters,
                           {"client_metadata", "context_management", "include", "max_tool_calls",
                            "stream_options", "top_logprobs", "truncation"});
  plan.tools = read_response_tools(body, chat);
  if (const auto most = fields.integer("max_output_tokens", 1, INT32_MAX))
    chat["max_tokens"] = *most;
  if (const Json& format = Fields(fields.object("text")).object("format"); !format.is_null()) {
    chat["response_format"] = response_format(format);
  }
  Fields reasoning(fields.object("reasoning"));
  if (const auto effort = reasoning.text("effort")) chat["reasoning_effort"] = *effort;
  plan.summarizes = reasoning.text("summary").value_or("none") != "none";

  Json messages = read_conversation(fields, {store, owner});
  plan.stores = fields.flag("store").value_or(true);
  if (plan.stores) plan.messages = json_text(messages);
  if (const std::string text = fields.text("instructions").value_or(""); !text.empty()) {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", text}});
  }
  chat["messages"] = std::move(messages);
  for (const auto& [name, usual] : echoed_fields) {
    const Json& value = member(body, name);
    plan.echoed[name] = value.is_null() ? usual : json_text(value);
  }
  return chat;
}

std::string item_id(std::string_view prefix, std::string_view response_id, size_t index) {
  return fmt::format("{}{}_{}", prefix, response_id.substr(response_id.find('_')), index);
}

}  // namespace spillway
