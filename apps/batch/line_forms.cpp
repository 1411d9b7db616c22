#include "batch/line_forms.hpp"

#include <nlohmann/json.hpp>

#include "openai/fields.hpp"

namespace spillway {
namespace {

bool is_openai_form(const Json& request) {
  return request.contains("custom_id") && (request.contains("body") || request.contains("url"));
}

Query read_openai_form(const Json& request, const QueryReader& reader) {
  Fields fields(request);
  if (fields.text("method").value_or("POST") != "POST") fields.reject("method", "POST");
  const auto endpoint = endpoint_at(fields.text("url").value_or(""));
  if (!endpoint) fields.reject("url", "/v1/chat/completions or /v1/completions");
  if (!fields.any("body").is_object()) fields.reject("body", "an object");
  return reader.read(*endpoint, fields.any("body"));
}

Query read_plain_form(Json request, const QueryReader& reader,
                      const QueryReader::UnknownParameter& report) {
  const bool chat = !member(request, "messages").is_null();
  if (chat != member(request, "prompt").is_null()) {
    refuse("it must have \"prompt\" or \"messages\"{}.", chat ? ", but not both" : "");
  }
  request.erase("id");
  request.erase("custom_id");
  return reader.read(chat ? Endpoint::chat : Endpoint::completions, request, report);
}

Json openai_record(const InputLine& line, const Json& request, int status, const Json& body) {
  const std::string id = fmt::format("batch_req_{:016x}", line.key);
  return {{"id", id},
          {"custom_id", request["custom_id"]},
          {"response", {{"status_code", status}, {"request_id", id}, {"body", body}}},
          {"error", nullptr}};
}

Json plain_record(const Json& request) {
  return {{"id", member(request, request.contains("id") ? "id" : "custom_id")}};
}

Json plain_choice(const Json& choice) {
  const Json& message = member(choice, "message");
  const Json& text = message.is_null() ? member(choice, "text") : member(message, "content");
  Json plain = {{"text", text.is_null() ? Json("") : text}};
  for (const char* name : {"reasoning_content", "tool_calls", "logprobs", "finish_reason"}) {
    const Json& value = member(message.contains(name) ? message : choice, name);
    if (!value.is_null()) plain[name] = value;
  }
  return plain;
}

Json request_if_valid(const InputLine& line) {
  try {
    return line.parse();
  } catch (const Failure&) {
    return nullptr;
  }
}

}  // namespace

Query read_line_query(const Json& request, const QueryReader& reader,
                      const QueryReader::UnknownParameter& report) {
  Query query = is_openai_form(request) ? read_openai_form(request, reader)
                                        : read_plain_form(request, reader, report);
  query.stream = false;
  return query;
}

Json answer_record(const InputLine& line, const Json& response) {
  const Json request = line.parse();
  if (is_openai_form(request)) return openai_record(line, request, 200, response);
  Json record = plain_record(request);
  const Json& choices = response["choices"];
  record.update(plain_choice(choices[0]));
  if (choices.size() > 1) {
    for (const Json& choice : choices) record["choices"].push_back(plain_choice(choice));
  }
  // Without the cached tokens, which depend on what else ran, the same run gives the same file.
  record["usage"] = response["usage"];
  record["usage"].erase("prompt_tokens_details");
  return record;
}

Json error_record(const InputLine& line, const ApiError& error) {
  const Json request = request_if_valid(line);
  const std::string message = fmt::format("line {}: {}", line.number, error.what());
  if (is_openai_form(request)) {
    Json record = openai_record(line, request, error.http_status(), error.body());
    record["error"] = {{"code", error.code().empty() ? "invalid_request" : error.code()},
                       {"message", message},
                       {"line", line.number}};
    return record;
  }
  Json record = plain_record(request);
  record["error"] = message;
  record["line"] = line.number;
  return record;
}

}  // namespace spillway
