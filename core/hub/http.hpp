#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace spillway {

// A failure that may pass: no connection, a dropped one, or a server in trouble.
class Outage : public Failure {
 public:
  explicit Outage(const std::string& message, std::chrono::seconds wait = {})
      : Failure(SPW_FAILED, message), wait_(wait) {}

  // What the server asks for before the next attempt.
  std::chrono::seconds wait() const { return wait_; }

 private:
  std::chrono::seconds wait_;
};

struct HttpRequest {
  std::string url;
  std::chrono::seconds timeout;  // of a silence
  uint64_t first_byte = 0;
  std::optional<uint64_t> bytes;  // or all to the end
  // Gets only the bytes asked for, in order, even from a server that ignores ranges.
  std::function<void(std::string_view)> receive;
  // Of `bytes`, no more than this is asked for. A server that ignores ranges gives them all.
  uint64_t longest_range = UINT64_MAX;
  bool with_token = true;
};

struct HttpReply {
  long status = 0;
  std::string origin;                          // scheme, host and port, after any redirects
  std::map<std::string, std::string> headers;  // under lower-case names
  std::string url;                             // after any redirects

  bool succeeded() const { return status == 200 || status == 206; }
  std::string header(const std::string& name) const;
};

// GET requests that keep their connections. The callbacks may throw.
class HttpClient {
 public:
  // Only `home`'s scheme, host and port ever get the token. `tick` is called while waiting.
  HttpClient(const std::string& home, std::string token, std::function<void()> tick);

  const std::string& home_origin() const { return home_origin_; }

  // Follows redirects. Throws Outage when the exchange breaks off.
  HttpReply get(const HttpRequest& request);

 private:
  class Exchange;

  std::string home_origin_;
  std::string token_;
  std::function<void()> tick_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Of ASCII, in any locale.
std::string lower_case(std::string_view text);

// For a path in a URL. Slashes stay.
std::string percent_encoded(std::string_view path);

}  // namespace spillway
