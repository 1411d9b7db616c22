// What the server answers to each request.
#pragma once

#include <ctime>
#include <functional>
#include <mutex>

#include "server/access.hpp"
#include "server/apis.hpp"
#include "server/loading.hpp"
#include "server/memory_budget.hpp"
#include "server/metrics.hpp"
#include "server/request_log.hpp"
#include "server/status.hpp"

namespace spillway {

class Routes {
 public:
  Routes(const Loading& loading, Dispatcher& dispatcher, const Status& status, Access access,
         uint64_t memory_bytes, uint64_t store_bytes, Seconds heartbeat)
      : loading_(loading),
        dispatcher_(dispatcher),
        status_(status),
        access_(std::move(access)),
        memory_(memory_bytes),
        store_(store_bytes),
        heartbeat_(heartbeat) {}

  // Reads one request and answers it, or throws ClientGone. Any thread may call it.
  void handle(HttpConnection& connection);

 private:
  void route(HttpConnection& connection, RequestRecord& record);
  void account(const RequestRecord& record);
  ServedModel await_model(HttpConnection& connection) const;
  void describe_models(HttpConnection& connection, std::string_view path) const;
  void recall_response(HttpConnection& connection, const HttpHead& head, size_t key);
  void answer_without_pass(HttpConnection& connection, const RequestRecord& record,
                           Json (*answer)(const ServedModel&, const Json&));
  void complete(HttpConnection& connection, Api api, RequestRecord& record);
  void generate(HttpConnection& connection, Api api, Exchange& exchange, RequestRecord& record,
                MemoryBudget::Lease& lease);
  void read_json(HttpConnection& connection, MemoryBudget::Lease& lease,
                 const std::function<void(Json)>& use);

  const Loading& loading_;
  Dispatcher& dispatcher_;
  const Status& status_;
  Access access_;
  MemoryBudget memory_;
  ResponseStore store_;
  Seconds heartbeat_;
  Metrics metrics_;
  // Parsed, a body can take twenty times its size, so they take turns: the large with each other,
  // and the small with each other.
  std::mutex large_parse_mutex_;
  std::mutex small_parse_mutex_;
  std::time_t started_ = std::time(nullptr);
};

}  // namespace spillway
