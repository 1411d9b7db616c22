#include "server/routes.hpp"

#include <malloc.h>

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "engine/engine.hpp"
#include "openai/api_error.hpp"
#include "server/page.hpp"
#include "server/token_routes.hpp"

namespace spillway {
namespace {

constexpr std::string_view json_type = "application/json";
constexpr std::string_view models_path = "/v1/models";
constexpr std::string_view stored_path = "/v1/responses/";
constexpr size_t large_body_bytes = 256 * KiB;
constexpr size_t most_event_bytes = 32 * KiB;  // gathered for one write
constexpr int client_left_status = 499;        // as nginx numbers it

// With the event by which a stream that has begun reports it.
struct StreamError : ApiError {
  StreamError(const ApiError& error, std::string text) : ApiError(error), event(std::move(text)) {}

  std::string event;
};

// Whom places and memory are divided between: the holders of several keys, or else addresses.
uint64_t client_of(const RequestRecord& record) {
  return record.key ? *record.key : std::hash<std::string>()(record.peer);
}

auto* route_without_pass(std::string_view path) {
  return path == "/tokenize"                   ? tokenize
         : path == "/detokenize"               ? detokenize
         : path == "/v1/messages/count_tokens" ? count_message_tokens
                                               : nullptr;
}

void require_method(HttpConnection& connection, const HttpHead& head, std::string_view method) {
  if (head.method == method || (head.method == "HEAD" && method == "GET")) return;
  connection.set_header("Allow", method);
  throw ApiError(405, fmt::format("{} takes {}, not {}.", head.path, method, head.method));
}

// A browser asks this before it sends a page's request, and without the key.
void answer_preflight(HttpConnection& connection, const HttpHead& head) {
  connection.set_header("Access-Control-Allow-Methods", "GET, POST, DELETE");
  connection.set_header("Access-Control-Allow-Headers",
                        head.header("access-control-request-headers"));
  connection.set_header("Access-Control-Max-Age", "600");
  connection.respond(204, "", "");
}

void report_error(HttpConnection& connection, std::string_view path, const ApiError& error) {
  if (error.http_status() == 401) connection.set_header("WWW-Authenticate", "Bearer");
  if (error.http_status() == 429) connection.set_header("Retry-After", "1");
  connection.respond(error.http_status(), json_type, error_text(path, error));
}

}  // namespace

void Routes::handle(HttpConnection& connection) {
  RequestRecord record{.peer = connection.peer()};
  try {
    route(connection, record);
    account(record);
  } catch (const ClientGone&) {
    record.status = client_left_status;
    if (api_at(record.path)) account(record);
    throw;
  } catch (const std::exception& problem) {
    const ApiError error = ApiError::from(problem);
    record.status = error.http_status();
    record.error_code = error.code();
    account(record);
    if (record.status >= 500) warn("a request failed: {}", error.what());
    if (const auto* in_stream = dynamic_cast<const StreamError*>(&problem)) {
      connection.send(in_stream->event);
      connection.end_stream();
    } else {
      report_error(connection, record.path, error);
    }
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
  // The page holds no secret, and asks its user for the key.
  if (const PageFile* file = page_file_at(head.path)) {
    require_method(connection, head, "GET");
    return send_page_file(connection, *file);
  }
  if (head.path != "/health") record.key = access_.check_key(head);

  if (const auto api = api_at(head.path)) {
    require_method(connection, head, "POST");
    complete(connection, *api, record);
  } else if (auto* answer = route_without_pass(head.path)) {
    require_method(connection, head, "POST");
    answer_without_pass(connection, record, answer);
  } else if (head.path.starts_with(stored_path) && head.method != "POST") {
    recall_response(connection, head, record.key.value_or(0));
  } else if (head.path == "/tokenizer_info") {
    require_method(connection, head, "GET");
    connection.respond(200, json_type, json_text(describe_tokenizer(await_model(connection))));
  } else if (head.path == "/health" || head.path == "/status") {
    require_method(connection, head, "GET");
    const bool ready = loading_.model().has_value();
    record.status = ready ? 200 : 503;
    if (!ready) connection.set_header("Retry-After", "1");
    connection.respond(record.status, json_type,
                       !ready                   ? loading_.progress_text()
                       : head.path == "/status" ? status_.text(dispatcher_.figures())
                                                : R"({"status":"ok"})");
  } else if (head.path == "/metrics") {
    require_method(connection, head, "GET");
    connection.respond(200, "text/plain; version=0.0.4",
                       metrics_.text(dispatcher_.figures(), status_.devices()));
  } else if (head.path == models_path || head.path.starts_with("/v1/models/")) {
    require_method(connection, head, "GET");
    describe_models(connection, head.path);
  } else {
    throw ApiError(
        404,
        fmt::format("there is nothing at {}. This server has /v1/chat/completions, "
                    "/v1/completions, /v1/responses, /v1/messages, /v1/models, "
                    "/tokenize, /detokenize, /health, /status, /metrics and a page at /.",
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

void Routes::recall_response(HttpConnection& connection, const HttpHead& head, size_t key) {
  const std::string id = head.path.substr(stored_path.size());
  if (head.method != "DELETE") require_method(connection, head, "GET");
  const auto stored = store_.find(key, id);
  if (!stored) throw ApiError(404, fmt::format("there is no response {:.60}.", id), "not_found");
  if (head.method != "DELETE") return connection.respond(200, json_type, stored->response);
  const Json receipt = {{"id", id}, {"object", "response"}, {"deleted", store_.erase(key, id)}};
  connection.respond(200, json_type, json_text(receipt));
}

void Routes::read_json(HttpConnection& connection, MemoryBudget::Lease& lease,
                       const std::function<void(Json)>& use) {
  const std::string body =
      connection.read_body(most_query_bytes, [&](uint64_t bytes) { lease.resize(bytes); });
  const bool large = body.size() > large_body_bytes;
  const std::lock_guard turn(large ? large_parse_mutex_ : small_parse_mutex_);
  // The allocator would keep what each thread has freed for that thread alone.
  if (large) malloc_trim(0);
  use(parse_json(body, "the body"));
}

void Routes::answer_without_pass(HttpConnection& connection, const RequestRecord& record,
                                 Json (*answer)(const ServedModel&, const Json&)) {
  const ServedModel model = await_model(connection);
  MemoryBudget::Lease lease(memory_, client_of(record));
  std::string text;
  {
    const Dispatcher::Ticket place(dispatcher_, client_of(record));
    read_json(connection, lease, [&](const Json& body) {
      text = json_text(answer(model, body));
      lease.resize(text.size());
    });
  }
  connection.respond(200, json_type, text);
}

void Routes::complete(HttpConnection& connection, Api api, RequestRecord& record) {
  MemoryBudget::Lease lease(memory_, client_of(record));
  Exchange exchange;
  try {
    generate(connection, api, exchange, record, lease);
  } catch (const std::exception& problem) {
    if (!connection.streaming()) throw;
    const ApiError error = ApiError::from(problem);
    throw StreamError(error, exchange.answer->failure(error));
  }
  if (connection.streaming()) return connection.end_stream();
  const std::string text = json_text(exchange.answer->response());
  connection.respond(200, json_type, text);
}

void Routes::generate(HttpConnection& connection, Api api, Exchange& exchange,
                      RequestRecord& record, MemoryBudget::Lease& lease) {
  const ServedModel model = await_model(connection);
  // The place comes first, so that a request beyond the queue costs nothing.
  Dispatcher::Ticket ticket(dispatcher_, client_of(record));
  read_json(connection, lease, [&](Json body) {
    const size_t key = record.key.value_or(0);
    exchange = read_exchange(api, std::move(body), model, store_, key, access_.secret(key));
    lease.resize(held_bytes(exchange.query) + exchange.answer->kept_bytes());
  });
  Query& query = exchange.query;
  AnswerWriter& answer = *exchange.answer;
  Timings& timings = record.timings.emplace(query);
  const uint64_t start_ns = now_ns();
  ticket.start(std::move(query.choices), query.stream_progress);

  // Silence is counted from the last write: text may be held back for many passes.
  Deadline silent_until = Deadline::max();
  const auto send = [&](std::string_view events) {
    if (!events.empty()) connection.send(events);
    silent_until = deadline_in(heartbeat_);
  };
  if (query.stream) {
    connection.set_header("Cache-Control", "no-cache");
    connection.set_header("X-Accel-Buffering", "no");
    connection.start_stream("text/event-stream");
    send(answer.opening());
  }
  // The last event of a stream of the Responses API repeats the whole answer.
  const bool holds_little = query.stream && api != Api::responses;
  for (bool first = true; !answer.complete();) {
    connection.wait(ticket.wakeup(), silent_until);
    std::string events;
    for (const auto& [choice, output, made_ns, progress] : ticket.take()) {
      if (progress) {
        events += answer.progress(*progress, static_cast<double>(made_ns - start_ns) / 1e9);
        continue;
      }
      if (std::exchange(first, false)) metrics_.time_first_token(seconds_since(start_ns));
      timings.add(choice, output, made_ns);
      if (output.ending) answer.set_timings(timings.json());
      lease.grow(held_bytes(output, holds_little));
      events += answer.add(choice, output);
      if (answer.complete()) metrics_.time_request(seconds_since(start_ns));
      if (events.size() > most_event_bytes) send(std::exchange(events, {}));
    }
    if (!events.empty()) {
      send(events);
    } else if (std::chrono::steady_clock::now() >= silent_until && !answer.complete()) {
      send(answer.heartbeat());
    }
  }
}

}  // namespace spillway
