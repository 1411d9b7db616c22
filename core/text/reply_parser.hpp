#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/dialect.hpp"
#include "text/text_stream.hpp"

namespace spillway {

// How the answer to one prompt will be written.
struct ReplyFormat {
  // Where the prompt leaves off: at the turn's start, just after a thought's opening or closing
  // marker, or in the middle of a text.
  enum class Start { plain, in_thought, after_thought, mid_thought, mid_content };

  Dialect dialect;
  std::shared_ptr<const Json> tools;    // in OpenAI's form; null if none were offered
  std::set<std::string> marker_tokens;  // the markers that the vocabulary has a token for
  Start start = Start::plain;
  bool starts_with_space = false;  // SentencePiece puts one before the first word
  std::vector<std::string> stops;  // they end the content, and mean nothing in reasoning or calls

  bool continues() const { return start == Start::mid_thought || start == Start::mid_content; }
  bool starts_thinking() const { return start == Start::in_thought || start == Start::mid_thought; }

  // A marker as marked text has it. It may be text around tokens, and ordinary text serves only
  // where there is no token.
  std::string marker(std::string_view spelling) const;
  // The offered function of that name, or JSON's null.
  const Json& function(std::string_view name) const;
  bool offers(std::string_view name) const;
};

struct ReplyParts {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;

  ReplyParts& operator+=(const ReplyParts& more);
};

class ReplyReader;

// Sorts a streamed answer into reasoning, content and tool calls. However the text is cut into
// pieces, the parts add up to the same reply. A call that is malformed or cut short stays content.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Takes marked text, and returns what has become certain: all of the rest with the `last` piece.
  ReplyParts push(std::string_view text, bool last);
  // The same in the order of the text: no step has anything after a call.
  std::vector<ReplyParts> push_steps(std::string_view text, bool last);
  // The calls that are being written, if any. The last has only the start of its arguments.
  std::vector<ToolCall> unfinished_calls() const;

  // Whether the content has met a stop string. Nothing more comes out after it.
  bool stopped() const { return content_.stopped(); }
  // The one that it has met, or "".
  std::string stop_string() const;
  // How many of the last bytes that it took are, or may yet be, part of a stop string.
  size_t withheld_bytes() const;

 private:
  void read_pending(bool last, std::vector<ReplyParts>& steps);

  bool expects_space_;
  std::vector<std::string> stops_;
  TextStream content_;
  std::unique_ptr<ReplyReader> reader_;
  std::string pending_;
  std::string held_content_;  // what `content_` has not let out
};

}  // namespace spillway
