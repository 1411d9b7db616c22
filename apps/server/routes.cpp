#include "server/routes.hpp"

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "engine/engine.hpp"
#include "openai/answer.hpp"
#include "openai/api_error.hpp"

namespace spillway {
namespace {

constexpr std::string_view json_type = "application/json";
constexpr std::string_view models_path = "/v1/models";
constexpr size_t large_body_bytes = 256 * KiB;
constexpr int client_left_status = 499;  // as nginx numbers it

std::string stream_event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

void require_method(HttpConnection& connection, const HttpHead& head, std::string_view method) {
  if (head.method == method || (head.method == "HEAD" && method == "GET")) return;
  connection.set_header("Allow", method);
  throw ApiError(405, fmt::format("{} takes {}, not {}.", head.path, method, head.method));
}

// A browser asks this before it sends a page's request, and without the key.
void answer_preflight(HttpConnection& connection, const HttpHead& head) {
  connection.set_header("Access-Control-Allow-Methods", "GET, POST");
  connection.set_header("Access-Control-Allow-Headers",
                        head.header("access-control-request-headers"));
  connection.set_header("Access-Control-Max-Age", "600");
  connection.respond(204, "", "");
}

void report_error(HttpConnection& connection, const ApiError& error) {
  if (error.http_status() >= 500) warn("a request failed: {}", error.what());
  if (connection.streaming()) {
    connection.send(stream_event(error.body_text()));
    connection.end_stream();
    return;
  }
  if (error.http_status() == 401) connection.set_header("WWW-Authenticate", "Bearer");
  if (error.http_status() == 429) connection.set_header("Retry-After", "1");
  connection.respond(error.http_status(), json_type, error.body_text());
}

}  // namespace

void Routes::handle(HttpConnection& connection) {
  try {
    metrics_.count_response(route(connection));
  } catch (const std::exception& problem) {
    const ApiError error = ApiError::from(problem);
    metrics_.count_response(error.http_status());
    report_error(connection, error);
  }
}

int Routes::route(HttpConnection& connection) {
  const HttpHead head = connection.read_head();
  access_.check_origin(head);
  if (head.headers.contains("origin")) {
    connection.set_header("Access-Control-Allow-Origin", head.header("origin"));
    connection.set_header("Vary", "Origin");
  }
  if (head.method == "OPTIONS") {
    answer_preflight(connection, head);
    return 204;
  }
  if (head.path != "/health") access_.check_key(head);

  if (const auto endpoint = endpoint_at(head.path)) {
    require_method(connection, head, "POST");
    try {
      complete(connection, *endpoint);
    } catch (const ClientGone&) {
      metrics_.count_response(client_left_status);
      throw;
    }
  } else if (head.path == "/health") {
    require_method(connection, head, "GET");
    connection.respond(200, json_type, R"({"status":"ok"})");
  } else if (head.path == "/metrics") {
    require_method(connection, head, "GET");
    connection.respond(200, "text/plain; version=0.0.4", metrics_.text(dispatcher_.figures()));
  } else if (head.path == models_path || head.path.starts_with("/v1/models/")) {
    require_method(connection, head, "GET");
    describe_models(connection, head.path);
  } else {
    throw ApiError(404,
                   fmt::format("there is nothing at {}. This server has /v1/chat/completions, "
                               "/v1/completions, /v1/models, /health and /metrics.",
                               head.path),
                   "unknown_url");
  }
  return 200;
}

// One model answers to every name, so that a client with a fixed list of names works.
void Routes::describe_models(HttpConnection& connection, std::string_view path) const {
  const Json model = {{"id", engine_.name()},
                      {"object", "model"},
                      {"created", started_},
                      {"owned_by", "spillway"},
                      {"max_model_len", engine_.context()}};
  const Json list = {{"object", "list"}, {"data", Json::array({model})}};
  const bool names_one = path.size() > models_path.size() + 1;
  connection.respond(200, json_type, json_text(names_one ? model : list));
}

// Parsed, a body can take twenty times its size, so large ones take turns.
Query Routes::read_query(HttpConnection& connection, Endpoint endpoint) {
  const std::string body = connection.read_body(most_query_bytes);
  std::unique_lock turn(large_body_mutex_, std::defer_lock);
  if (body.size() > large_body_bytes) turn.lock();
  return reader_.read(endpoint, parse_json(body, "the body"));
}

void Routes::complete(HttpConnection& connection, Endpoint endpoint) {
  const Answer answer = generate(connection, endpoint);
  if (connection.streaming()) {
    connection.send(stream_event("[DONE]"));
    connection.end_stream();
  } else {
    connection.respond(200, json_type, json_text(answer.response()));
  }
}

Answer Routes::generate(HttpConnection& connection, Endpoint endpoint) {
  // The place comes first, so that a request beyond the queue costs nothing.
  Dispatcher::Job job(dispatcher_);
  Query query = read_query(connection, endpoint);
  Answer answer(query, engine_.tokenizer(), engine_.name());
  const uint64_t start_ns = now_ns();
  job.start(std::move(query.choices));
  if (query.stream) {
    connection.set_header("Cache-Control", "no-cache");
    connection.set_header("X-Accel-Buffering", "no");
    connection.start_stream("text/event-stream");
  }

  // Silence is counted from the last write: a tool call is held back for many passes.
  Deadline silent_until = query.stream ? deadline_in(heartbeat_) : Deadline::max();
  for (bool first = true; !answer.complete();) {
    connection.wait(job.wakeup(), silent_until);
    std::string events;
    for (const auto& [choice, output] : job.take()) {
      if (std::exchange(first, false)) metrics_.time_first_token(seconds_since(start_ns));
      for (const std::string& chunk : answer.add(choice, output)) events += stream_event(chunk);
    }
    if (events.empty() && std::chrono::steady_clock::now() < silent_until) continue;
    connection.send(events.empty() ? ": working\n\n" : events);
    silent_until = deadline_in(heartbeat_);
  }
  metrics_.time_request(seconds_since(start_ns));
  return answer;
}

}  // namespace spillway
