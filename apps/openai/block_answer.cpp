#include "openai/block_answer.hpp"

#include <utility>

namespace spillway {

BlockAnswer::BlockAnswer(const Query& query, bool shows_reasoning)
    : stream_(reply_stream_for(query)), streams_(query.stream), shows_reasoning_(shows_reasoning) {
  if (query.choices.size() != 1 || query.choices.front().logprobs) {
    refuse("n and logprobs are parameters of /v1/chat/completions, and not of this API.");
  }
}

std::string BlockAnswer::add(size_t /*choice*/, const Output& output) {
  std::string events;
  unsorted_tokens_ += output.tokens.size();
  const std::vector<ReplyPiece> pieces = read_output(stream_, output, ending_);
  for (const ReplyPiece& piece : pieces) {
    const uint64_t tokens = std::exchange(unsorted_tokens_, 0);
    if (piece.kind == ReplyPiece::Kind::reasoning) reasoning_tokens_ += tokens;
    at_last_piece_ = &piece == &pieces.back();
    events += take(piece);
  }
  if (!ending_) return events;
  events += close(!cut_short());
  return events + finish();
}

std::string BlockAnswer::take(const ReplyPiece& piece) {
  using Kind = ReplyPiece::Kind;
  if (piece.kind == Kind::call_start) return open(AnswerBlock::Kind::call, piece.text);
  if (piece.kind == Kind::call_end || piece.kind == Kind::call_break) {
    return close(piece.kind == Kind::call_end);
  }
  if (piece.kind == Kind::reasoning && !shows_reasoning_) return {};
  std::string events;
  if (piece.kind != Kind::arguments) {
    const auto kind =
        piece.kind == Kind::reasoning ? AnswerBlock::Kind::reasoning : AnswerBlock::Kind::text;
    if (!open_ || blocks_.back().kind != kind) events = open(kind);
  }
  blocks_.back().text += piece.text;
  return streams_ ? events + extend_block(piece.text) : "";
}

std::string BlockAnswer::open(AnswerBlock::Kind kind, const std::string& name) {
  const std::string events = close(true);
  blocks_.push_back({kind, name});
  open_ = true;
  return streams_ ? events + open_block() : "";
}

std::string BlockAnswer::close(bool whole) {
  if (!std::exchange(open_, false)) return {};
  blocks_.back().whole = whole;
  return streams_ ? close_block() : "";
}

void BlockAnswer::require_cut_short() const {
  if (cut_short() && at_last_piece_) return;
  throw ApiError(500, "the model wrote a tool call that is malformed. Try again.",
                 "malformed_tool_call");
}

}  // namespace spillway
