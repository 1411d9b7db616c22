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
    const std::string& type = text_member(content[index], "type", part);
    if (type != "text" && type != "refusal") {
      refuse("{} has the type '{:.60}', but only text is supported.", part, type);
    }
    if (index > 0) joined += '\n';
    joined += text_member(content[index], type, part);
  }
  return joined;
}

class MessageReader {
 public:
  Json read(const Json& message, const std::string& where) {
    const std::string role = role_of(message, where);
    const bool silent =
        (role == "assistant" || role == "tool") && member(message, "content").is_null();
    // The keys differ already, so none is searched for.
    Json::object_t fields;
    fields.reserve(message.size() + 2);
    fields.emplace_back("role", role);
    fields.emplace_back("content", silent ? "" : content_of(message, where));
    for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
      // Templates test whether a key such as tool_calls is there, so an empty one must not be.
      if (key == "role" || key == "content" || key == "function_call" || value.empty()) continue;
      fields.emplace_back(key, key == "tool_calls" ? read_calls(value, where) : value);
    }
    Json plain = std::move(fields);
    append_paragraph(plain["content"], text_at(message, "refusal"));
    // The API's older form of one call.
    if (const Json& function = member(message, "function_call"); !function.empty()) {
      plain["tool_calls"].push_back(
          {{"type", "function"}, {"function", read_function(function, where + ".function_call")}});
    }
    if (has_calls(plain) && role != "assistant") {
      refuse("{} has tool calls, which only an assistant's message can.", where);
    }
    // Some clients call it `reasoning`.
    if (plain.contains("reasoning_content")) {
      text_member(plain, "reasoning_content", where);
    } else if (member(message, "reasoning").is_string()) {
      plain["reasoning_content"] = message["reasoning"];
    }
    return plain;
  }

 private:
  static std::string role_of(const Json& message, const std::string& where) {
    const std::string& role = text_member(message, "role", where);
    if (role == "developer") return "system";
    if (role == "function") return "tool";
    if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
      refuse("{}.role is '{:.60}', but must be system, developer, user, assistant or tool.", where,
             role);
    }
    return role;
  }

  Json read_calls(const Json& calls, const std::string& where) {
    if (!calls.is_array()) refuse("{}.tool_calls must be a list.", where);
    Json plain = Json::array();
    for (const Json& call : calls) {
      const std::string place = fmt::format("{}.tool_calls[{}]", where, plain.size());
      Json function;
      if (const Json& custom = member(call, "custom"); custom.is_object()) {
        function["name"] = text_member(custom, "name", place + ".custom");
        function["arguments"]["input"] = text_member(custom, "input", place + ".custom");
      } else {
        function = read_function(member(call, "function"), place + ".function");
      }
      Json& added = plain.emplace_back();
      if (const Json& id = member(call, "id"); !id.is_null()) added["id"] = id;
      added["type"] = "function";
      added["function"] = std::move(function);
    }
    return plain;
  }

  Json read_function(const Json& function, const std::string& where) {
    Json plain = {{"name", text_member(function, "name", where)}};
    plain["arguments"] = read_arguments(member(function, "arguments"));
    return plain;
  }

  // The API sends a string, and templates expect an object. A string that holds none, as when the
  // call was cut short, is shown as it is.
  Json read_arguments(const Json& given) {
    if (given.is_object()) return given;
    if (given.is_null() || given == Json("")) return Json::object();
    if (given.is_string()) {
      try {
        Json parsed = parse_json(given.get_ref<const std::string&>(), "arguments", values_left_);
        values_left_ -= count_values(parsed);
        if (parsed.is_object()) return parsed;
      } catch (const Failure&) {
        // It stays text.
      }
    }
    return {{"unparsed_arguments", given}};
  }

  size_t values_left_ = max_chat_values;
};

}  // namespace

Json plain_messages(const Json& messages) {
  if (!messages.is_array() || messages.empty()) refuse("messages must be a list of one or more.");
  MessageReader reader;
  Json plain = Json::array();
  for (const Json& message : messages) {
    plain.push_back(reader.read(message, fmt::format("messages[{}]", plain.size())));
  }
  return plain;
}

void check_tools(const Json& tools) {
  if (!tools.is_array()) refuse("tools must be a list.");
  for (size_t index = 0; index < tools.size(); ++index) {
    text_member(member(tools[index], "function"), "name", fmt::format("tools[{}].function", index));
  }
}

bool has_role(const Json& message, std::string_view role) {
  return text_at(message, "role") == role;
}

bool has_calls(const Json& message) { return message.contains("tool_calls"); }

bool is_answer(const Json& message) {
  return has_role(message, "assistant") && !has_calls(message);
}

bool is_empty_answer(const Json& message) {
  return is_answer(message) && text_at(message, "content").empty() &&
         text_at(message, "reasoning_content").empty();
}

std::string_view text_at(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

void append_paragraph(Json& text, std::string_view more) {
  if (text.is_null()) text = "";
  auto& joined = text.get_ref<std::string&>();
  if (!joined.empty() && !more.empty()) joined += "\n\n";
  joined += more;
}

}  // namespace spillway
