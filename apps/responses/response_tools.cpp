#include "responses/response_tools.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "openai/api_error.hpp"
#include "openai/chat_body.hpp"
#include "openai/fields.hpp"
#include "text/messages.hpp"

namespace spillway {
namespace {

constexpr size_t most_namespace_bytes = 256;  // each of its tools repeats it

// The model is shown the tool's grammar, but is not held to it.
Json custom_tool(const std::string& name, const Json& tool) {
  Json described = {{"description", text_at(tool, "description")}};
  if (const auto grammar = text_at(member(tool, "format"), "definition"); !grammar.empty()) {
    append_paragraph(described["description"],
                     fmt::format("The {} follows this grammar:\n{}", custom_parameter, grammar));
  }
  Json parameters = {{"type", "object"}};
  parameters["properties"][custom_parameter]["type"] = "string";
  parameters["required"] = Json::array({custom_parameter});
  return function_tool(name, described, parameters);
}

void add_tools(const Json& list, const std::string& where, const std::string& name_space,
               ResponseTools& tools, Json& functions) {
  size_t index = 0;
  for (const Json& tool : optional_list(list, where)) {
    const std::string place = fmt::format("{}[{}]", where, index++);
    const std::string& type = required_text(tool, "type", place);
    if (type != "function" && type != "custom" && type != "namespace") {
      note_hosted_tool();
      continue;
    }
    const std::string& name = required_text(tool, "name", place);
    if (type == "namespace") {
      if (name.size() > most_namespace_bytes) {
        refuse("{}.name is longer than the limit of {} bytes.", place, most_namespace_bytes);
      }
      add_tools(member(tool, "tools"), place + ".tools", name, tools, functions);
      continue;
    }
    const std::string function = function_name(name_space, name);
    tools[function] = {name, name_space, type == "custom"};
    functions.push_back(type == "custom"
                            ? custom_tool(function, tool)
                            : function_tool(function, tool, member(tool, "parameters")));
  }
}

std::string chosen_function(const Json& choice) {
  return function_name(text_at(choice, "namespace"), text_at(choice, "name"));
}

}  // namespace

std::string function_name(std::string_view name_space, std::string_view name) {
  const bool joined = name_space.empty() || name_space.ends_with("__");
  return fmt::format("{}{}{}", name_space, joined ? "" : "__", name);
}

ResponseTools read_response_tools(const Json& body, Json& chat) {
  ResponseTools tools;
  Json functions = Json::array();
  add_tools(member(body, "tools"), "tools", "", tools, functions);

  const Json& choice = member(body, "tool_choice");
  const std::string_view type = text_at(choice, "type");
  if (!choice.is_object()) {
    chat["tool_choice"] = choice;
  } else if (type == "function" || type == "custom") {
    required_text(choice, "name", "tool_choice");
    chat["tool_choice"] = function_choice(chosen_function(choice));
  } else if (type == "allowed_tools") {
    std::set<std::string> allowed;
    for (const Json& tool : optional_list(member(choice, "tools"), "tool_choice.tools")) {
      allowed.insert(chosen_function(tool));
    }
    std::erase_if(functions.get_ref<Json::array_t&>(), [&](const Json& tool) {
      return !allowed.contains(std::string(text_at(member(tool, "function"), "name")));
    });
    chat["tool_choice"] = member(choice, "mode");
  } else {
    throw ApiError(
        400,
        fmt::format("tool_choice is {}, but only functions and custom tools can be called.",
                    excerpt(choice)),
        "unsupported_parameter", "tool_choice");
  }
  if (!functions.empty()) chat["tools"] = std::move(functions);
  return tools;
}

}  // namespace spillway
