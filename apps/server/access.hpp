// Who may use the server.
#pragma once

#include <string>
#include <vector>

#include "server/http.hpp"

namespace spillway {

class Access {
 public:
  // An empty key lets anyone in. An origin is such as "http://localhost:3000", or "*" for all.
  Access(std::string api_key, std::vector<std::string> origins, bool on_loopback);

  // Each throws ApiError.
  void check_origin(const HttpHead& head) const;
  void check_key(const HttpHead& head) const;

 private:
  std::string api_key_;
  std::vector<std::string> origins_;
  bool on_loopback_;
};

}  // namespace spillway
