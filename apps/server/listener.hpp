#pragma once

#include <string>

#include "server/waiting.hpp"

namespace spillway {

class Listener {
 public:
  // Port 0 takes any that is free.
  Listener(const std::string& host, uint16_t port);

  const std::string& url() const { return url_; }
  bool on_loopback() const { return on_loopback_; }

  // The next client's non-blocking socket, or none once `stop` is raised.
  spw::Descriptor accept(const Wakeup& stop) const;

 private:
  spw::Descriptor socket_;
  std::string url_;
  bool on_loopback_ = false;
};

// The address at the other end, without the port.
std::string peer_address(int socket);

}  // namespace spillway
