// What the server answers to each request.
#pragma once

#include <ctime>

#include "openai/query.hpp"
#include "server/access.hpp"
#include "server/metrics.hpp"

namespace spillway {

class Answer;

class Routes {
 public:
  Routes(const Engine& engine, const QueryReader& reader, Dispatcher& dispatcher, Access access,
         Seconds heartbeat)
      : engine_(engine),
        reader_(reader),
        dispatcher_(dispatcher),
        access_(std::move(access)),
        heartbeat_(heartbeat) {}

  // Reads one request and answers it, or throws ClientGone. Any thread may call it.
  void handle(HttpConnection& connection);

 private:
  // Returns the HTTP status.
  int route(HttpConnection& connection);
  void describe_models(HttpConnection& connection, std::string_view path) const;
  void complete(HttpConnection& connection, Endpoint endpoint);
  Answer generate(HttpConnection& connection, Endpoint endpoint);
  Query read_query(HttpConnection& connection, Endpoint endpoint);

  const Engine& engine_;
  const QueryReader& reader_;
  Dispatcher& dispatcher_;
  Access access_;
  Seconds heartbeat_;
  Metrics metrics_;
  std::mutex large_body_mutex_;
  std::time_t started_ = std::time(nullptr);
};

}  // namespace spillway
