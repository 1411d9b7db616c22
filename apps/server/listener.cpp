#include "server/listener.hpp"

#include <netdb.h>
#include <netinet/tcp.h>

#include <memory>

#include "base/error.hpp"

namespace spillway {
namespace {

constexpr Seconds pause_after_failed_accept{0.1};

void switch_on(const spw::Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

}  // namespace

Listener::Listener(const std::string& host, uint16_t port) {
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    refuse("--host {} is not an address: {}.", host, gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address(found, freeaddrinfo);

  socket_ =
      spw::Descriptor(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  switch_on(socket_, SOL_SOCKET, SO_REUSEADDR);
  if (!socket_ || bind(socket_.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0) {
    fail("cannot listen on {} port {}: {}. Choose another with --host or --port.", host, port,
         spw::error_text());
  }

  char number[NI_MAXHOST] = "";
  char service[NI_MAXSERV] = "";
  getsockname(socket_.get(), found->ai_addr, &found->ai_addrlen);
  getnameinfo(found->ai_addr, found->ai_addrlen, number, sizeof number, service, sizeof service,
              NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string_view bound = number;
  on_loopback_ = bound.starts_with("127.") || bound == "::1";
  url_ = found->ai_family == AF_INET6 ? fmt::format("http://[{}]:{}", bound, service)
                                      : fmt::format("http://{}:{}", bound, service);
}

spw::Descriptor Listener::accept(const Wakeup& stop) const {
  while (wait_for_any({stop.awaited(), {socket_.get(), POLLIN}}) != 0) {
    spw::Descriptor client(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (client) {
      switch_on(client, IPPROTO_TCP, TCP_NODELAY);
      return client;
    }
    // Out of descriptors, most likely, and the client stays in the backlog.
    wait_for_any({stop.awaited()}, deadline_in(pause_after_failed_accept));
  }
  return spw::Descriptor();
}

std::string peer_address(int socket) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  char number[NI_MAXHOST] = "-";
  if (getpeername(socket, reinterpret_cast<sockaddr*>(&address), &length) == 0) {
    getnameinfo(reinterpret_cast<sockaddr*>(&address), length, number, sizeof number, nullptr, 0,
                NI_NUMERICHOST);
  }
  return number;
}

}  // namespace spillway
