// The Responses API's kinds of tool, each offered to the model as a plain function.
#pragma once

#include <map>
#include <string>

#include "text/json.hpp"

namespace spillway {

struct ResponseTool {
  std::string name;
  std::string name_space;
  bool custom = false;  // it takes free text, which is the function's one parameter
};

// By the names of their functions.
using ResponseTools = std::map<std::string, ResponseTool>;

inline constexpr const char* custom_parameter = "input";

std::string function_name(std::string_view name_space, std::string_view name);

// Sets the chat's tools and tool_choice from the body's.
ResponseTools read_response_tools(const Json& body, Json& chat);

}  // namespace spillway
