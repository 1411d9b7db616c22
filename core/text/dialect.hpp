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

// What follows the text of a call. The surer its end, the more the model may have left out.
enum class CallEnd {
  nothing,  // the answer may have been cut short
  marker,   // which may yet lie within one of the call's values
  certain,  // its closing marker, and then another call or nothing
};

struct Dialect {
  enum class Layout {
    tags,      // reasoning and calls lie between the markers below
    channels,  // harmony: a series of messages, each with a header
  };
  Layout layout = Layout::tags;
  // Whose form its calls have.
  enum class Family {
    unknown,
    deepseek_v3,
    deepseek_v3_1,
    dsml,
    gemma4,
    glm,
    harmony,
    kimi,
    llama3,
    minimax_m2,
    minimax_m3,
    mistral,
    qwen
  };
  Family family = Family::unknown;

  std::string_view think_open = "<think>";
  std::string_view think_label;  // a word that follows `think_open`
  std::string_view think_close = "</think>";
  std::string_view think_padding = "\n";  // on the inner side of both
  bool thinks_anywhere = false;           // and not only at the start
  std::vector<std::string_view> efforts;  // that the template tells apart, the least first

  std::string_view call_open;    // with none, the calls are the whole answer
  std::string_view call_close;   // with none, a call runs up to the next
  std::string_view call_start;   // of a call's own text, if models tend to leave `call_open` out
  std::string_view tag_prefix;   // what sets a call's XML tags apart from text
  bool values_in_lines = false;  // an XML value has a line break on either side
  std::string tools_preamble;    // Jinja that lists the tools, for a template that does not

  // The calls in the marked text between those markers; none if it is malformed. Null where the
  // form of a call is not known.
  std::vector<ToolCall> (*read_calls)(std::string_view text, CallEnd end,
                                      const ReplyFormat& format) = nullptr;
  // For a call that is still being written: see dialects/unfinished_call.hpp.
  std::string (*close_call)(std::string_view text, const ReplyFormat& format) = nullptr;
  void (*adapt)(Json& variables) = nullptr;

  // Gives a template's variables the names and forms that its family expects.
  void adapt_variables(Json& variables) const;
  // Of an answer that a client sends back: where the marker is that closes its thought, and is not
  // just quoted, or npos. The opening one may have been part of the prompt.
  size_t end_of_thought(std::string_view content) const;
  bool holds_thought(std::string_view content) const;
  // Markers that are control tokens stay text in a message.
  bool has_markup_thoughts() const { return think_open.ends_with("think>"); }
  bool has_calls() const { return layout == Layout::channels || read_calls != nullptr; }
};

// The one that a chat template teaches its model.
Dialect dialect_of(std::string_view template_source);

// The template for a chat with tools. Empty if it has no place for them, and none can be made.
std::string template_for_tools(const std::string& source);

}  // namespace spillway
