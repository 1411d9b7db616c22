#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// How the answer to one prompt will be written.
struct ReplyFormat {
  enum class Calls {
    none,       // no tools were offered
    bare_json,  // Llama 3: the whole answer is {"name": ..., "parameters": ...}
    tagged,     // Qwen: <tool_call> holds JSON, or <function=...> with <parameter=...>
    unknown,    // tools were offered, in a format that is not parsed
  };
  Calls calls = Calls::none;
  // Each tool, with those of its parameters that are strings.
  std::map<std::string, std::set<std::string>> tools;
  bool starts_thinking = false;    // the prompt has opened <think> already
  bool starts_with_space = false;  // SentencePiece puts one before the first word
};

struct ToolCall {
  std::string name;
  std::string arguments;  // a JSON object
};

struct ReplyParts {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;

  ReplyParts& operator+=(const ReplyParts& more);
};

// Sorts a streamed answer into reasoning, content and tool calls. However the text is cut into
// pieces, the parts add up to the same reply. A call that is malformed or cut short stays content.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);

  // Each returns what has become certain.
  ReplyParts push(std::string_view text);
  ReplyParts finish();

 private:
  enum class State { opening, reasoning, content, tagged_call, bare_call };

  ReplyParts advance(bool last);
  // Each of these says whether it has moved to another state.
  bool read_opening(bool last);
  bool read_until(std::string_view tag, bool last, std::string& out);
  bool read_tagged_call(bool last, ReplyParts& reply);

  ReplyFormat format_;
  State state_;
  std::string pending_;
  bool after_tag_;  // line breaks that follow a tag are layout
};

}  // namespace spillway
