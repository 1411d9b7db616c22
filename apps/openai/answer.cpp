#include "openai/answer.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.hpp"
#include "openai/query_limits.hpp"

namespace spillway {

Answer::Answer(const Query& query, const Tokenizer& tokenizer, std::string model)
    : tokenizer_(tokenizer),
      model_(std::move(model)),
      chat_(query.endpoint == Endpoint::chat),
      stream_(query.stream),
      stream_usage_(query.stream_usage),
      lists_logprobs_(query.choices.front().logprobs.has_value()),
      samples_(query.samples),
      unfinished_(query.choices.size()) {
  check_logprobs(query);
  for (size_t index = 0; index < unfinished_; ++index) {
    const std::string_view prompt = chat_ ? std::string_view() : query.prompts[index / samples_];
    choices_.push_back({reply_stream_for(query), LogprobQueue(tokenizer, prompt)});
    if (query.echo) choices_.back().unsent.content = prompt;
  }
}

std::string Answer::add(size_t choice, const Output& output) {
  absorb(choices_[choice], output);
  if (output.ending) --unfinished_;
  return stream_ ? take_chunks(choice) : "";
}

// With llama.cpp's names.
std::string Answer::progress(const PromptProgress& prompt, double seconds) {
  if (!cached_at_start_) cached_at_start_ = prompt.before_pass;
  Json chunk = envelope(Json::array({describe_choice(0, {}, false)}));
  if (stream_usage_) chunk["usage"] = nullptr;
  chunk["prompt_progress"] = {{"total", prompt.total},
                              {"cache", *cached_at_start_},
                              {"processed", prompt.processed},
                              {"time_ms", seconds * 1000}};
  return server_event("", chunk);
}

std::string Answer::failure(const ApiError& error) { return server_event("", error.body()); }

void Answer::Choice::take(const ReplyPiece& piece) {
  switch (piece.kind) {
    case ReplyPiece::Kind::reasoning:
      unsent.reasoning += piece.text;
      break;
    case ReplyPiece::Kind::content:
      unsent.content += piece.text;
      break;
    case ReplyPiece::Kind::call_start:
      unsent.calls.push_back({calls++, piece.text});
      break;
    case ReplyPiece::Kind::arguments:
      if (unsent.calls.empty()) unsent.calls.push_back({calls - 1});
      unsent.calls.back().arguments += piece.text;
      break;
    case ReplyPiece::Kind::call_end:
      has_whole_call = true;
      break;
    case ReplyPiece::Kind::call_break:
      break;
  }
}

void Answer::absorb(Choice& choice, const Output& output) const {
  if (chat_) {
    for (const ReplyPiece& piece : read_output(choice.stream, output, choice.ending)) {
      choice.take(piece);
    }
  } else {
    choice.ending = checked_ending(output);
    if (!output.prompt.empty()) {
      choice.unsent.tokens = list_prompt(tokenizer_, output, choice.unsent.content);
    }
    choice.unsent.content += output.text;
  }
  for (ListedToken& token : choice.logprobs.push(output, choice.stream.parser().withheld_bytes())) {
    choice.unsent.tokens.push_back(std::move(token));
  }
}

// As with OpenAI, the role, the reason for finishing and the usage each get a chunk of their own.
std::string Answer::take_chunks(size_t index) {
  Choice& choice = choices_[index];
  std::vector<Json> chunks;
  const auto send = [&](Json described) {
    chunks.push_back(envelope(Json::array({std::move(described)})));
    if (stream_usage_) chunks.back()["usage"] = nullptr;
  };
  if (chat_ && !std::exchange(choice.started, true)) {
    Json opening = describe_choice(index, {}, false);
    opening["delta"] = {{"role", "assistant"}, {"content", ""}};
    send(std::move(opening));
  }
  const Part part = std::exchange(choice.unsent, {});
  if (!part.empty()) send(describe_choice(index, part, false));
  if (choice.ending) send(describe_choice(index, {}, true));
  if (complete() && stream_usage_) {
    chunks.push_back(envelope(Json::array()));
    chunks.back()["usage"] = usage();
  }
  if (complete()) add_timings(chunks.back());
  std::string events;
  for (const Json& chunk : chunks) events += server_event("", chunk);
  return complete() ? events + "data: [DONE]\n\n" : events;
}

Json Answer::response() const {
  Json choices = Json::array();
  for (size_t index = 0; index < choices_.size(); ++index) {
    choices.push_back(describe_choice(index, choices_[index].unsent, true));
  }
  Json response = envelope(nullptr);
  response["usage"] = usage();
  add_timings(response);
  response["choices"] = std::move(choices);
  return response;
}

Json Answer::describe_choice(size_t index, const Part& part, bool last) const {
  Json described = {{"index", index}};
  if (chat_) {
    described[stream_ ? "delta" : "message"] = describe_message(index, part);
  } else {
    described["text"] = part.content;
  }
  const bool lists = stream_ ? !part.tokens.empty() : lists_logprobs_;
  // An object copies its members when it grows, so the large ones come once it has all its keys.
  described["logprobs"] = nullptr;
  Json& reason = described["finish_reason"];
  if (lists) {
    described["logprobs"] = (chat_ ? chat_logprobs : completion_logprobs)(tokenizer_, part.tokens);
  }

  const Choice& choice = choices_[index];
  if (last && choice.ending) {
    reason = choice.ending->reason == Ending::Reason::length ? "length"
             : choice.has_whole_call                         ? "tool_calls"
                                                             : "stop";
  }
  return described;
}

Json Answer::describe_message(size_t index, const Part& part) const {
  Json message = Json::object();
  if (!stream_) {
    message = {{"role", "assistant"},
               {"content", part.calls.empty() ? Json("") : Json()},
               {"refusal", nullptr}};
  }
  if (!part.content.empty()) message["content"] = part.content;
  if (!part.reasoning.empty()) message["reasoning_content"] = part.reasoning;
  for (const CallPart& call : part.calls) {
    Json described = Json::object();
    if (!call.name.empty()) {
      described = {{"id", fmt::format("call_{}_{}_{}", id_, index, call.number)},
                   {"type", "function"},
                   {"function", {{"name", call.name}}}};
    }
    described["function"]["arguments"] = call.arguments;
    if (stream_) described["index"] = call.number;
    message["tool_calls"].push_back(std::move(described));
  }
  return message;
}

Json Answer::envelope(Json choices) const {
  const char* chat_object = stream_ ? "chat.completion.chunk" : "chat.completion";
  return {{"id", (chat_ ? "chatcmpl-" : "cmpl-") + id_},
          {"object", chat_ ? chat_object : "text_completion"},
          {"created", created_},
          {"model", model_},
          {"choices", std::move(choices)}};
}

// A prompt counts once, however many samples it has.
Json Answer::usage() const {
  uint64_t prompt = 0;
  uint64_t cached = 0;
  uint64_t completion = 0;
  for (size_t index = 0; index < choices_.size(); ++index) {
    const Ending ending = choices_[index].ending.value_or(Ending());
    completion += ending.generated_tokens;
    if (index % samples_ != 0) continue;
    prompt += ending.prompt_tokens;
    cached += ending.cached_tokens;
  }
  return {{"prompt_tokens", prompt},
          {"completion_tokens", completion},
          {"total_tokens", prompt + completion},
          {"prompt_tokens_details", {{"cached_tokens", cached}}}};
}

}  // namespace spillway
