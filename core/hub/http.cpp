#include "hub/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>

#include "model/file_checks.hpp"

namespace spillway {

namespace {

constexpr int most_redirects = 10;
constexpr long connect_seconds = 10;

// As libcurl reads the URL, since that decides where the request goes.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  const bool valid = curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return lower_case(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (!valid || (scheme != "http" && scheme != "https")) {
    fail("{} is no HTTP address.", printable(url));
  }
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string HttpReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

// One request and its reply. No exception passes through libcurl.
class HttpClient::Exchange {
 public:
  Exchange(HttpClient& client, const HttpRequest& request, const std::string& url)
      : client_(client), request_(request), reply_{.origin = origin_of(url), .url = url} {
    curl_easy_reset(client.curl_.get());
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "spillway");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, connect_seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, long{request.timeout.count()});
    set(CURLOPT_BUFFERSIZE, long{CURL_MAX_READ_SIZE});
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_ERRORBUFFER, error_.data());
    const char* bundle = std::getenv("SSL_CERT_FILE");
    if (bundle != nullptr && *bundle != '\0') set(CURLOPT_CAINFO, bundle);
    if (request.with_token && !client.token_.empty() && reply_.origin == client.home_origin_) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, client.token_.c_str());
    }
    if (request.first_byte != 0 || request.bytes) {
      std::string range = fmt::format("{}-", request.first_byte);
      if (request.bytes) {
        range += std::to_string(request.first_byte +
                                std::min(*request.bytes, request.longest_range) - 1);
      }
      set(CURLOPT_RANGE, range.c_str());
    }
    set(CURLOPT_HEADERFUNCTION, deliver<&Exchange::take_header>);
    set(CURLOPT_WRITEFUNCTION, deliver<&Exchange::take_body>);
    set(CURLOPT_XFERINFOFUNCTION, tick);
    set(CURLOPT_NOPROGRESS, 0L);
    for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
      set(data, this);
    }
  }

  HttpReply run() {
    const CURLcode result = curl_easy_perform(client_.curl_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    if (result != CURLE_OK && !has_enough_) {
      throw Outage(fmt::format("{}: {}", reply_.origin,
                               error_[0] != '\0' ? error_.data() : curl_easy_strerror(result)));
    }
    return reply_;
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(client_.curl_.get(), option, value);
  }

  template <class Body>
  bool guarded(Body body) noexcept {
    try {
      if (!thrown_) body();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_ && !has_enough_;
  }
  template <auto take>
  static size_t deliver(char* data, size_t /*one*/, size_t bytes, void* context) {
    auto* self = static_cast<Exchange*>(context);
    return self->guarded([&] { (self->*take)({data, bytes}); }) ? bytes : 0;
  }
  static int tick(void* context, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
                  curl_off_t /*sent*/) {
    auto* self = static_cast<Exchange*>(context);
    return self->guarded([&] { self->client_.tick_(); }) ? 0 : 1;
  }

  void take_header(std::string_view line) {
    curl_easy_getinfo(client_.curl_.get(), CURLINFO_RESPONSE_CODE, &reply_.status);
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string_view value = line.substr(colon + 1);
    value.remove_prefix(std::min(value.find_first_not_of(" \t"), value.size()));
    const std::string name = lower_case(line.substr(0, colon));
    reply_.headers[name] = value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
    if (name == "content-range" && reply_.status == 206) {
      if (!value.starts_with(fmt::format("bytes {}-", request_.first_byte))) {
        fail("{} was asked for byte {} onwards, and sent {}.", reply_.origin, request_.first_byte,
             printable(reply_.headers[name]));
      }
      position_ = request_.first_byte;
    }
  }

  void take_body(std::string_view data) {
    if (!reply_.succeeded()) return;
    const uint64_t first = request_.first_byte;
    const uint64_t end = request_.bytes ? first + *request_.bytes : UINT64_MAX;
    const uint64_t start = position_;
    position_ += data.size();
    const uint64_t from = std::max(start, first);
    const uint64_t to = std::min(position_, end);
    if (from < to) request_.receive(data.substr(from - start, to - from));
    has_enough_ = position_ > end;
  }

  HttpClient& client_;
  const HttpRequest& request_;
  HttpReply reply_;
  uint64_t position_ = 0;  // in the file, of the body's next byte
  bool has_enough_ = false;
  std::exception_ptr thrown_;
  std::array<char, CURL_ERROR_SIZE> error_{};
};

HttpClient::HttpClient(const std::string& home, std::string token, std::function<void()> tick)
    : home_origin_(origin_of(home)),
      token_(std::move(token)),
      tick_(std::move(tick)),
      curl_(curl_easy_init(), [](void* curl) {
        curl_easy_reset(curl);  // so that closing a connection calls no finished exchange
        curl_easy_cleanup(curl);
      }) {
  if (!curl_) fail("libcurl cannot start.");
}

// Redirects are followed here, since what libcurl sends along with one depends on its version.
HttpReply HttpClient::get(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    if (home_origin_.starts_with("https:") && !origin_of(url).starts_with("https:")) {
      fail("{} redirects to {}, which is not encrypted.", home_origin_, origin_of(url));
    }
    HttpReply reply = Exchange(*this, request, url).run();
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || reply.status / 100 != 3) return reply;
    url = next;
  }
  fail("{} redirects more than {} times.", home_origin_, most_redirects);
}

std::string percent_encoded(std::string_view path) {
  std::string encoded;
  for (const unsigned char c : path) {
    const bool plain = c < 128 && (std::isalnum(c) != 0 || std::string_view("/-._~").find(c) < 5);
    encoded += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", unsigned{c});
  }
  return encoded;
}

}  // namespace spillway
