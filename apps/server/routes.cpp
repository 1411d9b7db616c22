#include "server/routes.hpp"

#include <malloc.h>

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
constexpr size_t most_event_bytes = 32 * KiB;  // gathered for one write
constexpr int client_left_status = 499;        // as nginx numbers it

std::string stream_event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

// Whom places and memory are divided between: the holders of several keys, or else addresses.
uint64_t client_of(const RequestRecord& record) {
  return record.key ? *record.key : std::hash<std::string>()(record.peer);
}

// No salt reaches into another key's scope, since a number holds no colon.
void confine_to_key(std::vector<Request>& choices, size_t key) {
  for (Request& choice : choices) {
    if (choice.cache_scope) choice.cache_scope = fmt::format("{}:{}", key, *choice.cache_scope);
  }
}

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
  RequestRecord record{.peer = connection.peer()};
  try {
    route(connection, record);
    account(record);
  } catch (const ClientGone&) {
    record.status = client_left_status;
    if (endpoint_at(record.path)) account(record);
    throw;
  } catch (const std::exception& problem) {
    const ApiError error = ApiError::from(problem);
    record.status = error.http_status();
    record.error_code = error.code();
    account(record);
    report_error(connection, error);
  }
}

void Routes::account(const RequestRecord& record) {
  metrics_.count_response(record.status);
  log_request(record);
}

void Routes::route(HttpConnection& connection, RequestRecord& record) {
  const HttpHead head = connection.read_head();
  record.method = head.method;
  record.path = head.path;
  access_.check_origin(head);
  if (head.headers.contains("origin")) {
    connection.set_header("Access-Control-Allow-Origin", head.header("origin"));
    connection.set_header("Vary", "Origin");
  }
  if (head.method == "OPTIONS") {
    answer_preflight(connection, head);
    record.status = 204;
    return;
  }
  if (head.path != "/health") record.key = access_.check_key(head);

  if (const auto endpoint = endpoint_at(head.path)) {
    require_method(connection, head, "POST");
    complete(connection, *endpoint, record);
  } else if (head.path == "/health") {
    require_method(connection, head, "GET");
    const bool ready = loading_.model().has_value();
    record.status = ready ? 200 : 503;
    if (!ready) connection.set_header("Retry-After", "1");
    connection.respond(record.status, json_type,
                       ready ? R"({"status":"ok"})" : loading_.progress_text());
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
}

// Clients give up on a 503 after two or three tries, but wait ten minutes for an answer.
ServedModel Routes::await_model(HttpConnection& connection) const {
  if (!loading_.model()) connection.hold(loading_.finished());
  if (const auto model = loading_.model()) return *model;
  throw ApiError(503, "the model could not be loaded. The server's log says why.",
                 "model_not_loaded");
}

// One model answers to every name, so that a client with a fixed list of names works.
void Routes::describe_models(HttpConnection& connection, std::string_view path) const {
  const Engine& engine = await_model(connection).engine;
  const Json model = {{"id", engine.name()},
                      {"object", "model"},
                      {"created", started_},
                      {"owned_by", "spillway"},
                      {"max_model_len", engine.context()}};
  const Json list = {{"object", "list"}, {"data", Json::array({model})}};
  const bool names_one = path.size() > models_path.size() + 1;
  connection.respond(200, json_type, json_text(names_one ? model : list));
}

Query Routes::read_query(HttpConnection& connection, const QueryReader& reader, Endpoint endpoint,
                         MemoryBudget::Lease& lease) {
  const std::string body =
      connection.read_body(most_query_bytes, [&](uint64_t bytes) { lease.resize(bytes); });
  const bool large = body.size() > large_body_bytes;
  const std::lock_guard turn(large ? large_parse_mutex_ : small_parse_mutex_);
  // The allocator would keep what each thread has freed for that thread alone.
  if (large) malloc_trim(0);
  Query query = reader.read(endpoint, parse_json(body, "the body"));
  lease.resize(held_bytes(query));
  return query;
}

void Routes::complete(HttpConnection& connection, Endpoint endpoint, RequestRecord& record) {
  MemoryBudget::Lease lease(memory_, client_of(record));
  const Answer answer = generate(connection, endpoint, record, lease);
  if (connection.streaming()) {
    connection.send(stream_event("[DONE]"));
    connection.end_stream();
  } else {
    const std::string text = json_text(answer.response());
    connection.respond(200, json_type, text);
  }
}

Answer Routes::generate(HttpConnection& connection, Endpoint endpoint, RequestRecord& record,
                        MemoryBudget::Lease& lease) {
  const ServedModel model = await_model(connection);
  // The place comes first, so that a request beyond the queue costs nothing.
  Dispatcher::Ticket ticket(dispatcher_, client_of(record));
  Query query = read_query(connection, model.reader, endpoint, lease);
  confine_to_key(query.choices, record.key.value_or(0));
  Answer answer(query, model.engine.tokenizer(), model.engine.name());
  Timings& timings = record.timings.emplace(query);
  const uint64_t start_ns = now_ns();
  ticket.start(std::move(query.choices));
  if (query.stream) {
    connection.set_header("Cache-Control", "no-cache");
    connection.set_header("X-Accel-Buffering", "no");
    connection.start_stream("text/event-stream");
  }

  // Silence is counted from the last write: a tool call is held back for many passes.
  Deadline silent_until = query.stream ? deadline_in(heartbeat_) : Deadline::max();
  const auto send = [&](std::string_view events) {
    connection.send(events);
    silent_until = deadline_in(heartbeat_);
  };
  for (bool first = true; !answer.complete();) {
    connection.wait(ticket.wakeup(), silent_until);
    std::string events;
    for (const auto& [choice, output, made_ns] : ticket.take()) {
      if (std::exchange(first, false)) metrics_.time_first_token(seconds_since(start_ns));
      timings.add(choice, output, made_ns);
      lease.grow(held_bytes(output, query.stream));
      for (const std::string& chunk : answer.add(choice, output)) events += stream_event(chunk);
      if (events.size() > most_event_bytes) send(std::exchange(events, {}));
    }
    if (!events.empty()) {
      send(events);
    } else if (std::chrono::steady_clock::now() >= silent_until) {
      send(": working\n\n");
    }
  }
  metrics_.time_request(seconds_since(start_ns));
  return answer;
}

}  // namespace spillway
