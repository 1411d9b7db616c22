// Calls that are an element for the function, with one in it for each argument.
#pragma once

#include "text/reply_parser.hpp"

namespace spillway {

// As marked text has them.
struct XmlTags {
  std::string function;     // the name of its element
  std::string parameter;    // the same
  std::string before_name;  // in an opening tag: "=" in <function=f>
};

std::vector<ToolCall> read_xml_calls(std::string_view text, CallEnd end, const ReplyFormat& format,
                                     const XmlTags& tags);
std::string close_xml_call(std::string_view text, const ReplyFormat& format, const XmlTags& tags);

// For <invoke name="f"><parameter name="key">, with the dialect's `tag_prefix`.
std::vector<ToolCall> read_invokes(std::string_view text, CallEnd end, const ReplyFormat& format);
std::string close_invoke(std::string_view text, const ReplyFormat& format);

// Without white space and one pair of quotes around it.
std::string_view unquoted(std::string_view name);

}  // namespace spillway
