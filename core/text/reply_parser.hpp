#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/dialect.hpp"

namespace spillway {

// How the answer to one prompt will be written.
struct ReplyFormat {
  enum class Start { plain, in_thought, after_thought };  // where the prompt leaves off

  Dialect dialect;
  std::shared_ptr<const Json> tools;    // in OpenAI's form; null if none were offered
  std::set<std::string> marker_tokens;  // the markers that the vocabulary has a token for
  Start start = Start::plain;
  bool starts_with_space = false;  // SentencePiece puts one before the first word

  // A marker as marked text has it. Ordinary text serves only where there is no token for it.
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

 private:
  bool expects_space_;
  std::unique_ptr<ReplyReader> reader_;
  std::string pending_;
};

}  // namespace spillway
