#include "server/http.hpp"

#include <sys/socket.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

#include "base/units.hpp"
#include "openai/api_error.hpp"
#include "server/listener.hpp"

namespace spillway {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;

constexpr uint32_t most_header_bytes = 32 * KiB;
constexpr size_t input_buffer_bytes = 64 * KiB;
constexpr Seconds linger_time{2};

// A socket whose calls block until a deadline. It models Beast's SyncReadStream.
class TimedSocket {
 public:
  explicit TimedSocket(int descriptor) : descriptor_(descriptor) {}

  int descriptor() const { return descriptor_; }
  void allow(Seconds time) { deadline_ = deadline_in(time); }

  template <class Buffers>
  size_t read_some(const Buffers& buffers) {
    const boost::asio::mutable_buffer buffer = *boost::asio::buffer_sequence_begin(buffers);
    return transfer(POLLIN, [&] { return recv(descriptor(), buffer.data(), buffer.size(), 0); });
  }
  template <class Buffers>
  size_t read_some(const Buffers& buffers, error_code& error) {
    error = {};
    return read_some(buffers);
  }

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      bytes.remove_prefix(transfer(
          POLLOUT, [&] { return ::send(descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }));
    }
  }

  // Closing with unread input resets the connection, which can destroy the response on its way.
  void linger() {
    shutdown(descriptor(), SHUT_WR);
    allow(linger_time);
    std::array<char, 16 * KiB> discarded;
    for (;;) read_some(boost::asio::buffer(discarded));
  }

 private:
  template <class Call>
  size_t transfer(short events, const Call& call) {
    while (std::chrono::steady_clock::now() < deadline_) {
      const ssize_t count = call();
      if (count > 0) return count;
      if (count == 0 || (errno != EAGAIN && errno != EINTR)) break;
      wait_for_any({{descriptor(), events}}, deadline_);
    }
    throw ClientGone();
  }

  int descriptor_;
  Deadline deadline_;
};

[[noreturn]] void refuse_body(uint64_t most_bytes) {
  throw ApiError(413,
                 fmt::format("the body is larger than the limit of {}.", binary_size(most_bytes)));
}

[[noreturn]] void refuse_malformed(const error_code& error) {
  throw ApiError(400, fmt::format("this is not a valid HTTP request: {}.", error.message()));
}

}  // namespace

struct HttpConnection::State {
  ConnectionPool::Socket& pooled;
  TimedSocket socket;
  Seconds idle_time;
  const Wakeup& draining;
  boost::beast::flat_buffer input{input_buffer_bytes};

  std::optional<http::request_parser<http::string_body>> parser;
  http::response<http::string_body> response;
  bool keep_alive = true;
  bool streaming = false;

  const http::request<http::string_body>& request() const { return parser->get(); }

  void write(std::string_view bytes) {
    socket.allow(idle_time);
    socket.write(bytes);
  }

  std::string response_head(std::string_view content_type) {
    keep_alive = keep_alive && parser->is_done() && !draining.raised();
    response.keep_alive(keep_alive);
    if (!content_type.empty()) response.set(http::field::content_type, std::string(content_type));
    std::ostringstream text;
    text << response.base();
    return text.str();
  }
};

HttpConnection::HttpConnection(ConnectionPool::Socket& socket, Seconds idle_time,
                               const Wakeup& draining)
    : state_(new State{socket, TimedSocket(socket.descriptor()), idle_time, draining}) {}

HttpConnection::~HttpConnection() = default;

bool HttpConnection::await_request() {
  State& state = *state_;
  if (state.parser && !state.parser->is_done()) state.socket.linger();
  if (!state.keep_alive) return false;
  return state.input.size() > 0 ||
         wait_for_any({{state.socket.descriptor(), POLLIN}, state.draining.awaited()},
                      deadline_in(state.idle_time)) == 0;
}

HttpHead HttpConnection::read_head() {
  State& state = *state_;
  state.response = {};
  state.parser.emplace();
  state.parser->header_limit(most_header_bytes);
  state.parser->body_limit(UINT64_MAX);
  // One deadline for the whole request, so that a trickle cannot hold the connection.
  state.socket.allow(state.idle_time);
  error_code error;
  http::read_header(state.socket, state.input, *state.parser, error);
  if (error == http::error::header_limit) {
    throw ApiError(431, fmt::format("the headers are larger than the limit of {}.",
                                    binary_size(most_header_bytes)));
  }
  if (error) refuse_malformed(error);

  const auto& request = state.request();
  state.keep_alive = request.keep_alive();
  state.response.version(request.version());
  HttpHead head{std::string(request.method_string()),
                std::string(request.target().substr(0, request.target().find('?')))};
  for (const auto& field : request) {
    head.headers.emplace(boost::to_lower_copy(std::string(field.name_string())), field.value());
  }
  return head;
}

std::string HttpConnection::read_body(uint64_t most_bytes,
                                      const std::function<void(uint64_t)>& on_growth) {
  State& state = *state_;
  state.pooled.mark_busy();
  auto& parser = *state.parser;
  if (parser.content_length().value_or(0) > most_bytes) refuse_body(most_bytes);
  if (boost::beast::iequals(state.request()[http::field::expect], "100-continue")) {
    state.socket.write("HTTP/1.1 100 Continue\r\n\r\n");
  }
  parser.body_limit(most_bytes);
  state.input.reserve(input_buffer_bytes);  // Beast reads no more at once than there is room for
  parser.eager(true);
  while (!parser.is_done()) {
    error_code error;
    http::read_some(state.socket, state.input, parser, error);
    if (error == http::error::body_limit) refuse_body(most_bytes);
    if (error) refuse_malformed(error);
    on_growth(parser.get().body().size());
  }
  state.input.shrink_to_fit();
  return std::move(parser.get().body());
}

std::string HttpConnection::peer() const { return peer_address(state_->socket.descriptor()); }

void HttpConnection::set_header(const std::string& name, std::string_view value) {
  state_->response.set(name, std::string(value));
}

void HttpConnection::respond(int status, std::string_view content_type, std::string_view body) {
  State& state = *state_;
  state.pooled.mark_idle();
  // Frees the part of a body that was read before it was refused.
  std::string().swap(state.parser->get().body());
  state.response.result(status);
  if (state.response.result() != http::status::no_content)
    state.response.content_length(body.size());
  if (state.request().method() == http::verb::head) body = {};
  // One write for most, and no copy of a large body.
  const std::string_view start = body.substr(0, input_buffer_bytes);
  state.write(state.response_head(content_type).append(start));
  state.write(body.substr(start.size()));
}

void HttpConnection::start_stream(std::string_view content_type) {
  State& state = *state_;
  // HTTP/1.0, which proxies still speak, has no chunks: the body ends with the connection.
  state.response.chunked(state.response.version() >= 11);
  state.keep_alive = state.keep_alive && state.response.chunked();
  state.streaming = true;
  state.write(state.response_head(content_type));
}

bool HttpConnection::streaming() const { return state_->streaming; }

void HttpConnection::send(std::string_view bytes) {
  state_->write(state_->response.chunked() ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes)
                                           : std::string(bytes));
}

void HttpConnection::end_stream() {
  state_->streaming = false;
  state_->pooled.mark_idle();
  if (state_->response.chunked()) state_->write("0\r\n\r\n");
}

void HttpConnection::wait(const Wakeup& wakeup, Deadline deadline) const {
  const auto ready =
      wait_for_any({{state_->socket.descriptor(), POLLRDHUP}, wakeup.awaited()}, deadline);
  if (ready == 0) throw ClientGone();
}

void HttpConnection::hold(const Wakeup& wakeup) {
  wait(wakeup, Deadline::max());
  state_->socket.allow(state_->idle_time);
}

}  // namespace spillway
