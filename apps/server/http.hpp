// One client's HTTP/1.1 connection, used by one thread. Only http.cpp sees Boost.Beast.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "server/connection_pool.hpp"
#include "server/waiting.hpp"

namespace spillway {

struct HttpHead {
  std::string method;
  std::string path;                            // without the query string
  std::map<std::string, std::string> headers;  // names in lower case

  // Empty if it is absent.
  std::string_view header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

// The client has hung up, or has been silent or deaf for the idle time.
struct ClientGone {};

// Any call may throw ClientGone. Reading throws ApiError for a request that is malformed or too
// big.
class HttpConnection {
 public:
  // Once `draining` is raised, the request in hand is the last. The socket counts as busy
  // from `read_body` until the end of a stream, or the start of any other response.
  HttpConnection(ConnectionPool::Socket& socket, Seconds idle_time, const Wakeup& draining);
  ~HttpConnection();

  // False when no further request will be served.
  bool await_request();
  HttpHead read_head();
  // `on_growth` gets the size so far, and may throw to refuse the rest.
  std::string read_body(uint64_t most_bytes, const std::function<void(uint64_t)>& on_growth);
  std::string peer() const;

  // For the response to this request.
  void set_header(const std::string& name, std::string_view value);
  void respond(int status, std::string_view content_type, std::string_view body);

  void start_stream(std::string_view content_type);
  bool streaming() const;
  void send(std::string_view bytes);  // not empty
  void end_stream();

  // Until `wakeup` is raised or the deadline passes.
  void wait(const Wakeup& wakeup, Deadline deadline) const;
  // The same, before the body is read. The time does not count against the client.
  void hold(const Wakeup& wakeup);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spillway
