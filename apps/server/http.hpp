// One client's HTTP/1.1 connection, used by one thread. Only http.cpp sees Boost.Beast.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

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
  // Once `draining` is raised, the request in hand is the last.
  HttpConnection(spw::Descriptor socket, Seconds idle_time, const Wakeup& draining);
  ~HttpConnection();

  // False when no further request will be served.
  bool await_request();
  HttpHead read_head();
  std::string read_body(uint64_t most_bytes);

  // For the response to this request.
  void set_header(const std::string& name, std::string_view value);
  void respond(int status, std::string_view content_type, std::string_view body);

  void start_stream(std::string_view content_type);
  bool streaming() const;
  void send(std::string_view bytes);  // not empty
  void end_stream();

  // Until `wakeup` is raised or the deadline passes.
  void wait(const Wakeup& wakeup, Deadline deadline) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spillway
