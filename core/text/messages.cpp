#include "text/messages.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace spillway {
namespace {

const std::string& text_member(const Json& object, std::string_view key, std::string_view where) {
  const Json& value = member(object, key);
  if (!value.is_string()) refuse("{}.{} must be a string, not {}.", where, key, value.type_name());
  return value.get_ref<const std::string&>();
}

// Most templates take only a string, so parts are joined.
std::string content_of(const Json& message, const std::string& where) {
  const Json& content = member(message, "content");
  if (!content.is_array()) return text_member(message, "content", where);
  std::string joined;
  for (size_t index = 0; index < content.size(); ++index) {
    const std::string part = fmt::format("{}.content[{}]", where, index);
    if (const std::string& type = text_member(content[index], "type", part); type != "text") {
      refuse("{} has the type '{}', but only text is supported.", part, type);
    }
    if (index > 0) joined += '\n';
    joined += text_member(content[index], "text", part);
  }
  return joined;
}

// The API sends arguments as a string of JSON, and templates expect the object.
Json plain_calls(Json calls, const std::string& where) {
  if (!calls.is_array()) refuse("{}.tool_calls must be a list.", where);
  for (size_t index = 0; index < calls.size(); ++index) {
    const std::string function = fmt::format("{}.tool_calls[{}].function", where, index);
    text_member(member(calls[index], "function"), "name", function);
    Json& arguments = calls[index]["function"]["arguments"];
    if (arguments.is_null() || arguments == Json("")) arguments = Json::object();
    if (arguments.is_string()) {
      arguments = parse_json(arguments.get<std::string>(), function + ".arguments");
    }
  }
  return calls;
}

Json plain_message(const Json& message, const std::string& where) {
  std::string role = text_member(message, "role", where);
  if (role == "developer") role = "system";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    refuse("{}.role is '{}', but must be system, developer, user, assistant or tool.", where, role);
  }
  const bool silent = role == "assistant" && member(message, "content").is_null();
  // The keys differ already, so none is searched for.
  Json::object_t fields;
  fields.reserve(message.size() + 2);
  fields.emplace_back("role", role);
  fields.emplace_back("content", silent ? "" : content_of(message, where));
  for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
    // Templates test whether a key such as tool_calls is there, so an empty one must not be.
    if (key == "role" || key == "content" || value.empty()) continue;
    fields.emplace_back(key, key == "tool_calls" ? plain_calls(value, where) : value);
  }
  Json plain = std::move(fields);
  // Some clients call it `reasoning`.
  if (plain.contains("reasoning_content")) {
    text_member(plain, "reasoning_content", where);
  } else if (member(message, "reasoning").is_string()) {
    plain["reasoning_content"] = message["reasoning"];
  }
  return plain;
}

}  // namespace

Json plain_messages(const Json& messages) {
  if (!messages.is_array() || messages.empty()) refuse("messages must be a list of one or more.");
  Json plain = Json::array();
  for (const Json& message : messages) {
    plain.push_back(plain_message(message, fmt::format("messages[{}]", plain.size())));
  }
  return plain;
}

void check_tools(const Json& tools) {
  if (!tools.is_array()) refuse("tools must be a list.");
  for (size_t index = 0; index < tools.size(); ++index) {
    text_member(member(tools[index], "function"), "name", fmt::format("tools[{}].function", index));
  }
}

}  // namespace spillway
