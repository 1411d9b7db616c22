// An answer as a series of pieces, from which each API writes its own form.
#pragma once

#include <optional>

#include "text/reply_parser.hpp"

namespace spillway {

struct ReplyPiece {
  // Only its arguments come between a call's start and its end or break.
  enum class Kind {
    reasoning,
    content,
    call_start,  // the text is the function's name
    arguments,
    call_end,
    call_break,  // it was cut short or is malformed, and its arguments so far are not valid JSON
  };
  Kind kind = Kind::content;
  std::string text;
};

class ReplyStream {
 public:
  struct Options {
    bool early_arguments = false;  // as they are written; without this no call breaks
    bool parallel_calls = true;    // or else only the first
  };
  enum class End { not_yet, finished, cut_short };

  ReplyStream(ReplyFormat format, Options options)
      : parser_(std::move(format)), options_(options) {}

  // Takes marked text, in whole characters.
  std::vector<ReplyPiece> push(std::string_view text, End end);

  const ReplyParser& parser() const { return parser_; }

 private:
  void say(ReplyPiece::Kind kind, std::string text = {});
  void preview(const std::vector<ToolCall>& calls);
  void settle(const std::vector<ToolCall>& calls);
  void start_call(const ToolCall& call);
  void end_call(const ToolCall& call);
  void break_call();

  ReplyParser parser_;
  Options options_;
  std::vector<ReplyPiece> pieces_;
  std::optional<ToolCall> open_;  // what has been said of the call in hand
  size_t ended_early_ = 0;        // calls before it in a list that the parser has not finished
  size_t bytes_since_preview_ = 0;
  size_t previewed_bytes_ = 0;
  bool called_ = false;
};

}  // namespace spillway
