#pragma once

#include <memory>
#include <string>

#include "text/reply_parser.hpp"

namespace spillway {

// ReplyParser's state machine for one layout.
class ReplyReader {
 public:
  virtual ~ReplyReader() = default;
  // Moves marked text from the start of `pending` into `reply`. Says whether it has moved to
  // another state, in which it may take more.
  virtual bool read(std::string& pending, bool last, ReplyParts& reply) = 0;
  virtual bool in_call() const = 0;
  // Of what `read` has left pending.
  virtual std::vector<ToolCall> unfinished_calls(std::string_view pending) const = 0;
};

std::unique_ptr<ReplyReader> make_tag_reader(ReplyFormat format);
std::unique_ptr<ReplyReader> make_channel_reader(ReplyFormat format);

}  // namespace spillway
