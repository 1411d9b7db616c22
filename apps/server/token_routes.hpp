// The routes that need the tokenizer or the template, but no pass. Each takes a request's body.
#pragma once

#include "server/loading.hpp"

namespace spillway {

// With the fields of both llama.cpp and vLLM.
Json tokenize(const ServedModel& model, const Json& body);
Json detokenize(const ServedModel& model, const Json& body);
Json describe_tokenizer(const ServedModel& model);

// Of Anthropic's Messages API. It counts beyond the context too.
Json count_message_tokens(const ServedModel& model, const Json& body);

}  // namespace spillway
