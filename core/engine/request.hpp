// What a client asks of the generator, and what it gets back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tiers.hpp"
#include "text/sampler.hpp"

namespace spillway {

class Constraint;
struct ReplyFormat;

struct Request {
  std::vector<Token> prompt;
  uint64_t most_tokens = UINT64_MAX;  // the end of the context stops it too
  SamplingSettings sampling;
  std::vector<std::string> stops;
  bool ignore_turn_end = false;
  std::optional<size_t> logprobs;  // how many of the likeliest tokens to list with each
  bool hash_logits = false;
  // Only requests of one scope reuse each other's prompts. Without one, nothing is reused or kept.
  std::optional<std::string> cache_scope = "";
  std::shared_ptr<const ReplyFormat> stopping_format;  // see stop_in_content
  std::shared_ptr<const Constraint> constraint;        // see constraint/compiler.hpp; null is free
  bool guess_forced_tokens = true;  // those that the constraint leaves no choice about
  std::vector<Token> end_tokens;    // they end it as the end of the turn does
  // With `logprobs`: those of the prompt's tokens too. No cached prefix is then reused.
  bool score_prompt = false;
};

// For a chat: moves the request's stop strings into the format, so that only the answer's content
// can meet them. The outputs then have all the text, and a ReplyParser of that format cuts it.
void stop_in_content(Request& request, ReplyFormat& format);

using RequestId = uint64_t;
using TierTokens = Per<Tier, 3>;

struct Ending {
  enum class Reason { stop, length, error };
  Reason reason = Reason::stop;
  std::string error;
  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;     // of the prompt, which were not computed again
  uint64_t generated_tokens = 0;  // without the token that ended the turn
  uint64_t logits_hash = 0;       // if asked for: of every logit that a token was sampled from
  TierTokens cached_from;         // where the cached tokens lay
};

// What one pass added to one request.
struct Output {
  RequestId request = 0;
  std::vector<Token> tokens;
  std::string text;                // whole characters, and no part of a stop string
  std::string marked_text;         // the same for ReplyParser: see text/marked_text.hpp
  std::vector<Logprobs> logprobs;  // if asked for: one for each token
  std::optional<Ending> ending;    // in its last output
  // With Request::score_prompt, in the first output: the prompt, and the logprobs of each of its
  // tokens but the first, which nothing predicts.
  std::vector<Token> prompt;
  std::vector<Logprobs> prompt_logprobs;
};

}  // namespace spillway
