// What the server answers to each request.
#pragma once

#include <ctime>
#include <mutex>

#include "openai/query.hpp"
#include "server/access.hpp"
#include "server/loading.hpp"
#include "server/memory_budget.hpp"
#include "server/metrics.hpp"
#include "server/request_log.hpp"

namespace spillway {

class Answer;

class Routes {
 public:
  Routes(const Loading& loading, Dispatcher& dispatcher, Access access, uint64_t memory_bytes,
         Seconds heartbeat)
      : loading_(loading),
        dispatcher_(dispatcher),
        access_(std::move(access)),
        memory_(memory_bytes),
        heartbeat_(heartbeat) {}

  // Reads one request and answers it, or throws ClientGone. Any thread may call it.
  void handle(HttpConnection& connection);

 private:
  void route(HttpConnection& connection, RequestRecord& record);
  void account(const RequestRecord& record);
  ServedModel await_model(HttpConnection& connection) const;
  void describe_models(HttpConnection& connection, std::string_view path) const;
  void complete(HttpConnection& connection, Endpoint endpoint, RequestRecord& record);
  Answer generate(HttpConnection& connection, Endpoint endpoint, RequestRecord& record,
                  MemoryBudget::Lease& lease);
  Query read_query(HttpConnection& connection, const QueryReader& reader, Endpoint endpoint,
                   MemoryBudget::Lease& lease);

  const Loading& loading_;
  Dispatcher& dispatcher_;
  Access access_;
  MemoryBudget memory_;
  Seconds heartbeat_;
  Metrics metrics_;
  // Parsed, a body can take twenty times its size, so they take turns: the large with each other,
  // and the small with each other.
  std::mutex large_parse_mutex_;
  std::mutex small_parse_mutex_;
  std::time_t started_ = std::time(nullptr);
};

}  // namespace spillway
