// What a C caller passes, checked and turned into the engine's types.
#pragma once

#include <span>
#include <vector>

#include "base/error.hpp"
#include "constraint/reply_rules.hpp"
#include "engine/generator.hpp"
#include "plugin/pipeline.hpp"
#include "spillway/spillway.h"
#include "text/chat_template.hpp"

namespace spillway::api {

template <class Value>
Value& required(Value* pointer, const char* name) {
  if (pointer == nullptr) refuse("{} is NULL.", name);
  return *pointer;
}

template <class Item>
std::span<Item> array_of(Item* items, size_t count, const char* name) {
  if (items == nullptr && count != 0) refuse("{} is NULL, but its length is {}.", name, count);
  return {items, count};
}

// A copy in this library's layout, whichever release of the header the caller was built with.
spw_engine_options current(const spw_engine_options* options);
spw_chat current(const spw_chat* chat);
spw_request current(const spw_request* request);
spw_constraint_options current(const spw_constraint_options* options);

Pipeline pipeline_from(const spw_engine_options& options);
std::vector<ChatMessage> messages_from(const spw_chat& chat);
std::optional<bool> thinking_from(const spw_chat& chat);
AnswerForm form_from(const spw_constraint_options& options);
Request request_from(const spw_request& given, const SamplingSettings& defaults);
void write_sampling(const SamplingSettings& sampling, spw_request& request);

}  // namespace spillway::api
