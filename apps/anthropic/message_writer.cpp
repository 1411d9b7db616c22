#include "anthropic/message_writer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace spillway {
namespace {

// Clients send a thought back only if it has a signature. None is checked.
constexpr const char* signature = "unsigned";

std::string event(const char* type, const Json& fields = Json::object()) {
  Json data = {{"type", type}};
  data.update(fields);
  return server_event(type, data);
}

std::string delta_event(size_t index, const char* type, const char* key, const std::string& text) {
  return event("content_block_delta", {{"index", index}, {"delta", {{"type", type}, {key, text}}}});
}

const char* error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

Json anthropic_error(const ApiError& error) {
  // Clients shorten a conversation when they see these words.
  const std::string lead = error.code() == "context_length_exceeded" ? "prompt is too long: " : "";
  return {{"type", "error"},
          {"error", {{"type", error_type(error.http_status())}, {"message", lead + error.what()}}}};
}

MessageWriter::MessageWriter(const Query& query, std::string model, bool shows_reasoning)
    : BlockAnswer(query, shows_reasoning),
      model_(std::move(model)),
      prompt_tokens_(query.choices.front().prompt.size()),
      most_tokens_(query.choices.front().most_tokens) {}

std::string MessageWriter::opening() { return event("message_start", {{"message", envelope()}}); }

std::string MessageWriter::heartbeat() { return event("ping"); }

std::string MessageWriter::failure(const ApiError& error) {
  return server_event("error", anthropic_error(error));
}

Json MessageWriter::response() const {
  Json message = envelope();
  message.update(stop());
  add_timings(message);
  for (size_t index = 0; index < blocks().size(); ++index) {
    message["content"].push_back(describe_block(index));
  }
  return message;
}

std::string MessageWriter::open_block() {
  return event("content_block_start",
               {{"index", last_index()}, {"content_block", describe_block(last_index())}});
}

std::string MessageWriter::extend_block(const std::string& text) {
  const AnswerBlock::Kind kind = blocks().back().kind;
  if (kind == AnswerBlock::Kind::text) return delta_event(last_index(), "text_delta", "text", text);
  return kind == AnswerBlock::Kind::call
             ? delta_event(last_index(), "input_json_delta", "partial_json", text)
             : delta_event(last_index(), "thinking_delta", "thinking", text);
}

std::string MessageWriter::close_block() {
  const AnswerBlock& block = blocks().back();
  // Clients read what there is of an unfinished input, and run a call when its block stops.
  if (block.kind == AnswerBlock::Kind::call && !block.whole) {
    require_cut_short();
    return {};
  }
  const std::string events =
      block.kind == AnswerBlock::Kind::reasoning
          ? delta_event(last_index(), "signature_delta", "signature", signature)
          : "";
  return events + event("content_block_stop", {{"index", last_index()}});
}

std::string MessageWriter::finish() {
  if (!streams()) return {};
  Json fields = {{"delta", stop()}, {"usage", usage()}};
  add_timings(fields);
  return event("message_delta", fields) + event("message_stop");
}

Json MessageWriter::describe_block(size_t index) const {
  const AnswerBlock& block = blocks()[index];
  if (block.kind == AnswerBlock::Kind::text) return {{"type", "text"}, {"text", block.text}};
  if (block.kind == AnswerBlock::Kind::reasoning) {
    return {
        {"type", "thinking"}, {"thinking", block.text}, {"signature", streams() ? "" : signature}};
  }
  return {{"type", "tool_use"},
          {"id", fmt::format("toolu_{}_{}", id_, index)},
          {"name", block.name},
          {"input", block.whole ? verbatim_json(block.text) : Json::object()}};
}

Json MessageWriter::envelope() const {
  return {{"id", "msg_" + id_},       {"type", "message"},        {"role", "assistant"},
          {"model", model_},          {"content", Json::array()}, {"stop_reason", nullptr},
          {"stop_sequence", nullptr}, {"usage", usage()}};
}

Json MessageWriter::stop() const {
  const auto is_call = [](const AnswerBlock& block) {
    return block.kind == AnswerBlock::Kind::call;
  };
  Json stop = {{"stop_reason", "end_turn"}, {"stop_sequence", nullptr}};
  if (cut_short()) {
    stop["stop_reason"] =
        ending().generated_tokens < most_tokens_ ? "model_context_window_exceeded" : "max_tokens";
  } else if (std::ranges::any_of(blocks(), is_call)) {
    stop["stop_reason"] = "tool_use";
  } else if (!stop_string().empty()) {
    stop = {{"stop_reason", "stop_sequence"}, {"stop_sequence", stop_string()}};
  }
  return stop;
}

// The three kinds of input add up to the prompt. What was reused is known only at the end.
Json MessageWriter::usage() const {
  const Ending counts = complete() ? ending() : Ending();
  return {{"input_tokens", prompt_tokens_ - counts.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", counts.cached_tokens},
          {"output_tokens", counts.generated_tokens}};
}

}  // namespace spillway
