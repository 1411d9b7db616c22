#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "spillway/posix.hpp"

namespace spillway::test {

// HTTP/1.1 on a free port of 127.0.0.1, one request for each connection.
class LoopbackServer {
 public:
  struct Request {
    std::string target;
    std::string head;  // the request line and every header

    std::string header(const std::string& name) const;
  };
  struct Reply {
    int status = 200;
    std::string body;
    std::map<std::string, std::string> headers;
    size_t hang_up_after = SIZE_MAX;  // bytes of the body
    bool late = false;                // is sent only after the next reply that is not
  };

  explicit LoopbackServer(std::function<Reply(const Request&)> handler);
  ~LoopbackServer();

  const std::string& url() const { return url_; }
  std::vector<Request> requests(const std::string& containing = "") const;
  // Orders the caller after the replies made so far, and before those to come.
  void synchronize() const { const std::lock_guard lock(mutex_); }

 private:
  void answer(spw::Descriptor connection);

  std::function<Reply(const Request&)> handler_;
  spw::Descriptor listener_;
  std::string url_;
  mutable std::mutex mutex_;
  std::vector<Request> requests_;
  std::vector<std::pair<spw::Descriptor, std::string>> unsent_;
  std::thread thread_;
};

}  // namespace spillway::test
