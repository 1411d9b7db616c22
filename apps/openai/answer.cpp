#include "openai/answer.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.hpp"
#include "openai/query_limits.hpp"

namespace spillway {

Answer::Answer(const Query& query, const Tokenizer& tokenizer, std::string model)
    : tokenizer_(tokenizer),
      model_(std::move(model)),
      id_(fmt::format("{:08x}{:08x}{:08x}", random_seed(), random_seed(), random_seed())),
      chat_(query.endpoint == Endpoint::chat),
      stream_(query.stream),
      stream_usage_(query.stream_usage),
      parallel_calls_(query.parallel_calls),
      lists_logprobs_(query.choices.front().logprobs.has_value()),
      samples_(query.samples),
      unfinished_(query.choices.size()) {
  check_logprobs(query);
  for (size_t index = 0; index < unfinished_; ++index) {
    const std::string_view prompt = chat_ ? std::string_view() : query.prompts[index / samples_];
    choices_.push_back({ReplyParser(query.reply), LogprobQueue(tokenizer, prompt)});
    if (query.echo) choices_.back().unsent.reply.content = prompt;
  }
}

std::vector<std::string> Answer::add(size_t choice, const Output& output) {
  if (output.ending && output.ending->reason == Ending::Reason::error) {
    fail("{}", output.ending->error);
  }
  absorb(choices_[choice], output);
  if (output.ending) --unfinished_;
  return stream_ ? take_chunks(choice) : std::vector<std::string>();
}

void Answer::absorb(Choice& choice, const Output& output) const {
  ReplyParts reply = chat_ ? choice.parser.push(output.marked_text, output.ending.has_value())
                           : ReplyParts{.content = output.text};
  if (!parallel_calls_ && !reply.calls.empty()) reply.calls.resize(1 - choice.calls);
  choice.calls += reply.calls.size();
  choice.unsent.reply += reply;
  for (ListedToken& token : choice.logprobs.push(output, choice.parser.withheld_bytes())) {
    choice.unsent.tokens.push_back(std::move(token));
  }
  choice.ending = output.ending;
  // The parser may see a stop string only at the end, in what it held back as a possible call.
  if (choice.ending && choice.parser.stopped()) choice.ending->reason = Ending::Reason::stop;
}

// As with OpenAI, the role, the reason for finishing and the usage each get a chunk of their own.
std::vector<std::string> Answer::take_chunks(size_t index) {
  Choice& choice = choices_[index];
  std::vector<std::string> chunks;
  const auto send = [&](Json described) {
    Json chunk = envelope(Json::array({std::move(described)}));
    if (stream_usage_) chunk["usage"] = nullptr;
    chunks.push_back(json_text(chunk));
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
    Json last = envelope(Json::array());
    last["usage"] = usage();
    chunks.push_back(json_text(last));
  }
  return chunks;
}

Json Answer::response() const {
  Json choices = Json::array();
  for (size_t index = 0; index < choices_.size(); ++index) {
    choices.push_back(describe_choice(index, choices_[index].unsent, true));
  }
  Json response = envelope(nullptr);
  response["usage"] = usage();
  response["choices"] = std::move(choices);
  return response;
}

Json Answer::describe_choice(size_t index, const Part& part, bool last) const {
  Json described = {{"index", index}};
  if (chat_) {
    described[stream_ ? "delta" : "message"] = describe_message(index, part.reply);
  } else {
    described["text"] = part.reply.content;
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
             : choice.calls > 0                              ? "tool_calls"
                                                             : "stop";
  }
  return described;
}

Json Answer::describe_message(size_t index, const ReplyParts& reply) const {
  Json message = Json::object();
  if (!stream_) {
    message = {{"role", "assistant"},
               {"content", reply.calls.empty() ? Json("") : Json()},
               {"refusal", nullptr}};
  }
  if (!reply.content.empty()) message["content"] = reply.content;
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  size_t number = choices_[index].calls - reply.calls.size();
  for (const ToolCall& call : reply.calls) {
    Json described = {{"id", fmt::format("call_{}_{}_{}", id_, index, number)},
                      {"type", "function"},
                      {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (stream_) described["index"] = number;
    message["tool_calls"].push_back(std::move(described));
    ++number;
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
