// An answer of one choice as a series of blocks: Anthropic's content blocks, or the output items of
// OpenAI's Responses API.
#pragma once

#include <vector>

#include "openai/answer_writer.hpp"

namespace spillway {

struct AnswerBlock {
  enum class Kind { reasoning, text, call };
  Kind kind = Kind::text;
  std::string name;    // of a call's function
  std::string text;    // or a call's arguments
  bool whole = false;  // closed, and neither cut short nor malformed
};

class BlockAnswer : public AnswerWriter {
 public:
  std::string add(size_t choice, const Output& output) final;
  bool complete() const final { return ending_.has_value(); }

 protected:
  BlockAnswer(const Query& query, bool shows_reasoning);

  // These three are for a stream, and concern the last block.
  virtual std::string open_block() = 0;
  virtual std::string extend_block(const std::string& text) = 0;
  virtual std::string close_block() = 0;
  // Once the last block is closed, streamed or not.
  virtual std::string finish() = 0;

  bool streams() const { return streams_; }
  const std::vector<AnswerBlock>& blocks() const { return blocks_; }
  size_t last_index() const { return blocks_.size() - 1; }
  const Ending& ending() const { return *ending_; }
  bool cut_short() const { return ending_ && ending_->reason == Ending::Reason::length; }
  std::string stop_string() const { return stream_.parser().stop_string(); }
  uint64_t reasoning_tokens() const { return reasoning_tokens_; }
  // For a form in which a broken call could pass for a whole one. Fails unless the call is the last
  // of an answer that is cut short.
  void require_cut_short() const;

 private:
  std::string take(const ReplyPiece& piece);
  std::string open(AnswerBlock::Kind kind, const std::string& name = {});
  std::string close(bool whole);

  ReplyStream stream_;
  bool streams_;
  bool shows_reasoning_;
  std::vector<AnswerBlock> blocks_;
  bool open_ = false;
  bool at_last_piece_ = false;
  std::optional<Ending> ending_;
  uint64_t reasoning_tokens_ = 0;
  uint64_t unsorted_tokens_ = 0;  // since the last piece
};

}  // namespace spillway
