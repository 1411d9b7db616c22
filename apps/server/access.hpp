// Who may use the server.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http.hpp"

namespace spillway {

class Access {
 public:
  // Without keys anyone is let in. An origin is such as "http://localhost:3000", or "*" for all.
  Access(std::vector<std::string> keys, std::vector<std::string> origins, bool on_loopback);

  // Each throws ApiError.
  void check_origin(const HttpHead& head) const;
  // Returns which key it is, if there are several.
  std::optional<size_t> check_key(const HttpHead& head) const;
  // The key that `check_key` has found, or "" if none is needed.
  std::string_view secret(size_t key) const {
    return keys_.empty() ? std::string_view() : keys_[key];
  }

 private:
  std::vector<std::string> keys_;
  std::vector<std::string> origins_;
  bool on_loopback_;
};

}  // namespace spillway
