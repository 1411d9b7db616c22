// What keeps the memory of one query and its answer within bounds. Each check refuses with a 400.
#pragma once

#include "openai/fields.hpp"
#include "openai/query.hpp"

namespace spillway {

// Before a chat is rendered, which makes several copies of it.
void check_chat_size(Fields& fields, const Tokenizer& tokenizer, uint64_t context);

// Each choice gets a copy of its prompt, and of the request's stop strings and biases.
void check_copies(const Query& query, const Request& request,
                  std::span<const std::vector<Token>> prompts);

// An answer that is not streamed holds all its logprobs at once. Those of one choice take far less
// than its KV cache, so only several are limited.
void check_logprobs(const Query& query);

}  // namespace spillway
