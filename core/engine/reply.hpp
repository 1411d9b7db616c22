#pragma once

#include "constraint/constraint.hpp"
#include "engine/request.hpp"
#include "text/reply_parser.hpp"
#include "text/text_stream.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

// One request's tokens and text, from logits to its ending.
class Reply {
 public:
  Reply(RequestId id, Request request, const Tokenizer& tokenizer, uint64_t context);

  RequestId id() const { return output_.request; }
  std::span<const Token> history() const { return history_; }
  uint64_t generated() const { return ending_.generated_tokens; }
  uint64_t tokens_left() const { return most_tokens_ - generated(); }
  const SamplingSettings& sampling() const { return sampler_.settings(); }
  bool ended() const { return ended_; }

  void note_cached(uint64_t tokens, const TierTokens& from) {
    ending_.cached_tokens = tokens;
    ending_.cached_from = from;
  }
  // The first place in the history whose logits are still needed.
  size_t first_output() const { return scoring_ ? prompt_logprobs_.size() : history_.size() - 1; }
  // Takes the logits at that place, which lies before the end of the prompt.
  void score(std::span<const float> logits);
  // Guesses at the next tokens, where the constraint leaves no choice of text.
  std::vector<Token> forced_tokens() const;
  // Samples the token that follows the history.
  Token advance(std::span<const float> logits);
  void end(Ending::Reason reason, std::string error = {});
  // What has come since the last call, if anything.
  std::optional<Output> take_output();

 private:
  void finish_scoring();
  bool ends_at(Token token) const;
  void say(std::string_view marked_text);

  const Tokenizer& tokenizer_;
  std::vector<Token> history_;
  uint64_t most_tokens_;
  bool ignore_turn_end_;
  bool hash_logits_;
  std::optional<size_t> logprobs_;
  bool scoring_;
  std::vector<Logprobs> prompt_logprobs_;
  std::vector<Token> end_tokens_;
  bool guess_forced_tokens_;
  std::optional<Constraint> constraint_;
  Sampler sampler_;
  TextStream text_;
  std::optional<ReplyParser> parser_;  // only to see a stop string in the content
  Output output_;
  Ending ending_;
  bool ended_ = false;
};

}  // namespace spillway
