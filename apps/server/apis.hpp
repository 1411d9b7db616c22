// The APIs that generate. Each is read into a Query, and has its own writer for the answer.
#pragma once

#include <memory>
#include <optional>

#include "openai/answer_writer.hpp"
#include "responses/response_store.hpp"
#include "server/loading.hpp"

namespace spillway {

enum class Api { chat, completions, messages, responses };

std::optional<Api> api_at(std::string_view path);

struct Exchange {
  Query query;
  std::unique_ptr<AnswerWriter> answer;
};

// Cached prefixes and stored responses are those of `key` alone, whose text is `secret`.
Exchange read_exchange(Api api, Json body, const ServedModel& model, ResponseStore& store,
                       size_t key, std::string_view secret);

// In the form that the clients of this path read.
std::string error_text(std::string_view path, const ApiError& error);

}  // namespace spillway
