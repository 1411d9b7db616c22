#include "loopback_server.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>

#include "base/error.hpp"

namespace spillway::test {

std::string LoopbackServer::Request::header(const std::string& name) const {
  const size_t at = head.find("\r\n" + name + ": ");
  if (at == std::string::npos) return "";
  const size_t start = at + name.size() + 4;
  return head.substr(start, head.find('\r', start) - start);
}

LoopbackServer::LoopbackServer(std::function<Reply(const Request&)> handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(listener_.get(), generic, size) != 0 || listen(listener_.get(), 16) != 0 ||
      getsockname(listener_.get(), generic, &size) != 0) {
    fail("cannot listen on loopback: {}", spw::error_text());
  }
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    while (spw::Descriptor connection{accept(listener_.get(), nullptr, nullptr)}) {
      answer(std::move(connection));
    }
  });
}

LoopbackServer::~LoopbackServer() {
  shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
}

std::vector<LoopbackServer::Request> LoopbackServer::requests(const std::string& containing) const {
  const std::lock_guard lock(mutex_);
  std::vector<Request> found;
  for (const Request& request : requests_) {
    if (request.head.find(containing) != std::string::npos) found.push_back(request);
  }
  return found;
}

void LoopbackServer::answer(spw::Descriptor connection) {
  Request request;
  for (std::array<char, 4096> buffer{}; !request.head.ends_with("\r\n\r\n");) {
    const ssize_t count = read(connection.get(), buffer.data(), buffer.size());
    if (count <= 0) return;
    request.head.append(buffer.data(), static_cast<size_t>(count));
  }
  request.target = request.head.substr(4, request.head.find(' ', 4) - 4);
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  }
  const Reply reply = handler_(request);
  synchronize();
  std::string text =
      fmt::format("HTTP/1.1 {} Status\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status,
                  reply.body.size());
  for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
  text += "\r\n" + reply.body.substr(0, reply.hang_up_after);
  unsent_.emplace_back(std::move(connection), std::move(text));
  for (; !reply.late && !unsent_.empty(); unsent_.pop_back()) {
    const auto& [peer, message] = unsent_.back();
    send(peer.get(), message.data(), message.size(), MSG_NOSIGNAL);
    shutdown(peer.get(), SHUT_RDWR);  // a forked child may hold a copy of it
  }
}

}  // namespace spillway::test
