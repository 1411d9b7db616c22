// A request of OpenAI's Responses API, rewritten as a chat completion's.
#pragma once

#include <array>

#include "responses/response_store.hpp"
#include "responses/response_tools.hpp"

namespace spillway {

// Those that a chat completion lacks, or has in another form.
inline constexpr std::array responses_parameters{
    "input", "instructions", "previous_response_id", "max_output_tokens", "reasoning", "text",
    "tools", "tool_choice",  "background",           "conversation",      "prompt"};

// What the answer needs of its request.
struct ResponsePlan {
  ResponseTools tools;
  std::map<std::string, std::string> echoed;  // the fields that a response repeats, as JSON
  bool summarizes = false;                    // the client looks for reasoning in the summary
  bool stores = true;
  std::string messages;  // for StoredResponse
};

// Fills in `plan`. Refuses an id that `owner` does not have in the store.
Json chat_body_of_responses(const Json& body, ResponseStore& store, size_t owner,
                            ResponsePlan& plan);

// An item's id names its response and its place there, so that item_reference needs no index.
std::string item_id(std::string_view prefix, std::string_view response_id, size_t index);

}  // namespace spillway
