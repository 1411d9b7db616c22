#include "openai/chat_body.hpp"

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "openai/api_error.hpp"
#include "openai/fields.hpp"

namespace spillway {

void require_object(const Json& body) {
  if (!body.is_object()) refuse("the request must be a JSON object, not {}.", excerpt(body));
}

const std::string& required_text(const Json& object, std::string_view key, std::string_view where) {
  const Json& value = member(object, key);
  if (!value.is_string()) refuse("{}.{} must be a string, not {}.", where, key, excerpt(value));
  return value.get_ref<const std::string&>();
}

const Json& optional_list(const Json& value, std::string_view where) {
  if (!value.is_null() && !value.is_array()) {
    refuse("{} must be a list, not {}.", where, excerpt(value));
  }
  return value;
}

void refuse_content(std::string_view where, std::string_view type) {
  throw ApiError(400,
                 fmt::format("{} has the type '{:.60}', but only text is supported.", where, type),
                 "unsupported_value");
}

Json other_fields(const Json& body, std::span<const char* const> rewritten,
                  std::initializer_list<std::string_view> dropped) {
  constexpr size_t room_for_rewritten = 16;  // an object copies its members when it grows
  Json::object_t others;
  others.reserve(body.size() + room_for_rewritten);
  for (const auto& [name, value] : body.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(rewritten, name) + std::ranges::count(dropped, name) > 0) continue;
    others.emplace_back(name, value);
  }
  return others;
}

Json function_tool(std::string_view name, const Json& tool, const Json& parameters) {
  Json function = {{"name", name}};
  if (const Json& text = member(tool, "description"); !text.is_null())
    function["description"] = text;
  function["parameters"] =
      parameters.is_null() ? Json{{"type", "object"}, {"properties", Json::object()}} : parameters;
  if (member(tool, "strict") == true) function["strict"] = true;
  return {{"type", "function"}, {"function", std::move(function)}};
}

Json function_choice(std::string_view name) {
  return {{"type", "function"}, {"function", {{"name", name}}}};
}

Json function_call(std::string_view id, std::string_view name, Json arguments) {
  return {{"id", id},
          {"type", "function"},
          {"function", {{"name", name}, {"arguments", std::move(arguments)}}}};
}

Json tool_result(std::string_view call_id, std::string_view content) {
  return {{"role", "tool"}, {"tool_call_id", call_id}, {"content", content}};
}

void note_hosted_tool() {
  static std::once_flag once;
  std::call_once(once, [] {
    warn(
        "a request has a provider's own tool, such as web search. The model is not offered those.");
  });
}

}  // namespace spillway
