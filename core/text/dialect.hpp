// The ways that families of models write reasoning and tool calls. Each has a file in dialects/.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/json.hpp"

namespace spillway {

struct ReplyFormat;

struct ToolCall {
  std::string name;
  std::string arguments;  // a JSON object
};

struct Dialect {
  enum class Layout {
    tags,      // reasoning and calls lie between the markers below
    channels,  // harmony: a series of messages, each with a header
  };
  Layout layout = Layout::tags;

  std::string_view think_open = "<think>";
  std::string_view think_label;  // a word that follows `think_open`
  std::string_view think_close = "</think>";
  bool thinks_anywhere = false;  // and not only at the start

  std::string_view call_open;     // with none, the calls are the whole answer
  std::string_view call_close;    // with none, a call runs up to the next
  bool needs_call_close = false;  // only that marker shows that a call is whole
  std::string_view call_start;    // of a call's own text, if models tend to leave `call_open` out

  // The calls in the marked text between those markers; none if it is malformed. Null where the
  // form of a call is not known.
  std::vector<ToolCall> (*read_calls)(std::string_view text, const ReplyFormat& format) = nullptr;
  // Rewrites a template's variables where it cannot take OpenAI's messages as they are.
  void (*adapt)(Json& variables) = nullptr;

  bool has_calls() const { return layout == Layout::channels || read_calls != nullptr; }
};

// The one that a chat template teaches its model.
Dialect dialect_of(std::string_view template_source);

}  // namespace spillway
