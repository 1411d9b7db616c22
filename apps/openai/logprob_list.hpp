#pragma once

#include <deque>
#include <vector>

#include "engine/generator.hpp"
#include "text/json.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

struct ListedToken {
  Token token = 0;
  Logprobs logprobs;
  size_t offset = 0;   // in characters, from the start of the prompt
  bool scored = true;  // as the prompt's first is not
};

// The tokens of an output's scored prompt, whose text is `prompt`.
std::vector<ListedToken> list_prompt(const Tokenizer& tokenizer, const Output& output,
                                     std::string_view prompt);

// Holds each token back until its text has gone out, so that the list gives away no stop string.
class LogprobQueue {
 public:
  LogprobQueue(const Tokenizer& tokenizer, std::string_view prompt);

  // The last `withheld_bytes` of the outputs' text have not gone out.
  std::vector<ListedToken> push(const Output& output, size_t withheld_bytes);

 private:
  const Tokenizer& tokenizer_;
  std::deque<ListedToken> held_;
  size_t characters_;
  int64_t unlisted_bytes_ = 0;  // of the outputs' text
};

// The two endpoints' forms of the `logprobs` object, as verbatim values: a tree of them would take
// ten times the memory.
Json chat_logprobs(const Tokenizer& tokenizer, std::span<const ListedToken> tokens);
Json completion_logprobs(const Tokenizer& tokenizer, std::span<const ListedToken> tokens);

}  // namespace spillway
