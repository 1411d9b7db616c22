// A turn's calls as one section, in which each is: begin HEAD separator JSON end.
#pragma once

#include "text/reply_parser.hpp"

namespace spillway {

struct SectionForm {
  std::string_view begin, separator, end;
  // The function's name. It may take it, and what else is no JSON, off the `body`.
  std::string_view (*name_in)(std::string_view head, std::string_view& body);
};

std::vector<ToolCall> read_section(std::string_view text, CallEnd end, const ReplyFormat& format,
                                   const SectionForm& form);
std::string close_section(std::string_view text, const ReplyFormat& format,
                          const SectionForm& form);

}  // namespace spillway
