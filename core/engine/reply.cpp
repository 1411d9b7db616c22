#include "engine/reply.hpp"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "text/marked_text.hpp"

namespace spillway {

namespace {
constexpr size_t most_forced_tokens = 32;
}

void stop_in_content(Request& request, ReplyFormat& format) {
  if (request.stops.empty()) return;
  format.stops = std::exchange(request.stops, {});
  request.stopping_format = std::make_shared<ReplyFormat>(format);
}

Reply::Reply(RequestId id, Request request, const Tokenizer& tokenizer, uint64_t context)
    : tokenizer_(tokenizer),
      history_(std::move(request.prompt)),
      // The last token is never fed back, so it needs no place in the context.
      most_tokens_(std::min(request.most_tokens, context + 1 - history_.size())),
      // A constraint allows nothing after the end of the turn.
      ignore_turn_end_(request.ignore_turn_end && !request.constraint),
      hash_logits_(request.hash_logits),
      logprobs_(request.logprobs),
      scoring_(request.score_prompt && request.logprobs),
      end_tokens_(std::move(request.end_tokens)),
      guess_forced_tokens_(request.guess_forced_tokens),
      sampler_(std::move(request.sampling)),
      text_(std::move(request.stops)),
      output_{.request = id},
      ending_{.prompt_tokens = history_.size()} {
  if (request.stopping_format) parser_.emplace(*request.stopping_format);
  if (request.constraint) constraint_ = *request.constraint;
  if (scoring_ && history_.size() == 1) finish_scoring();
  if (!scoring_ && most_tokens_ == 0) end(Ending::Reason::length);
}

void Reply::score(std::span<const float> logits) {
  prompt_logprobs_.push_back(logprobs(logits, history_[first_output() + 1], logprobs_.value_or(0)));
  if (prompt_logprobs_.size() + 1 == history_.size()) finish_scoring();
}

void Reply::finish_scoring() {
  scoring_ = false;
  output_.prompt = history_;
  output_.prompt_logprobs = std::move(prompt_logprobs_);
  if (most_tokens_ == 0) end(Ending::Reason::length);
}

std::vector<Token> Reply::forced_tokens() const {
  if (!constraint_ || !guess_forced_tokens_) return {};
  try {
    return constraint_->forced_tokens(most_forced_tokens);
  } catch (const Failure&) {
    return {};  // `advance` reports it, if the reply gets that far
  }
}

bool Reply::ends_at(Token token) const {
  return !ignore_turn_end_ &&
         (tokenizer_.ends_turn(token) || std::ranges::count(end_tokens_, token) != 0);
}

Token Reply::advance(std::span<const float> logits) {
  if (hash_logits_) {
    ending_.logits_hash =
        XXH3_64bits_withSeed(logits.data(), logits.size_bytes(), ending_.logits_hash);
  }
  const Token token =
      sampler_.sample(constraint_ ? constraint_->mask(logits) : logits, history_, generated());
  if (ends_at(token)) {
    // Evaluators such as lm-eval ask for one token after the prompt, and cut the last one off.
    if (!output_.prompt.empty()) {
      output_.tokens.push_back(token);
      output_.logprobs.push_back(logprobs(logits, token, logprobs_.value_or(0)));
    }
    end(Ending::Reason::stop);
    return token;
  }
  if (constraint_) constraint_->accept(token);
  history_.push_back(token);
  ++ending_.generated_tokens;
  output_.tokens.push_back(token);
  say(text_.push(tokenizer_.piece(token), tokenizer_.markers().contains(token)));
  if (logprobs_) output_.logprobs.push_back(logprobs(logits, token, *logprobs_));
  if (text_.stopped() || (parser_ && parser_->stopped()) ||
      (constraint_ && constraint_->complete())) {
    end(Ending::Reason::stop);
  } else if (tokens_left() == 0) {
    end(Ending::Reason::length);
  }
  return token;
}

void Reply::end(Ending::Reason reason, std::string error) {
  if (std::exchange(ended_, true)) return;
  say(text_.finish());
  ending_.reason = reason;
  ending_.error = std::move(error);
  output_.ending = ending_;
}

void Reply::say(std::string_view marked_text) {
  if (parser_) parser_->push(marked_text, false);
  output_.marked_text += marked_text;
  output_.text += unmarked(marked_text);
}

std::optional<Output> Reply::take_output() {
  if (output_.tokens.empty() && !output_.ending) return std::nullopt;
  return std::exchange(output_, {.request = id()});
}

}  // namespace spillway
