#include "server/access.hpp"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "openai/api_error.hpp"

namespace spillway {
namespace {

// As a browser writes it.
std::string normal_origin(const std::string& given) {
  std::string origin = boost::to_lower_copy(given);
  if (origin.ends_with('/')) origin.pop_back();
  const size_t scheme_end = origin.find("://");
  const bool bare = scheme_end != std::string::npos &&
                    origin.find_first_of("/*", scheme_end + 3) == std::string::npos;
  if (!bare && origin != "*" && origin != "null") {
    refuse("--allow-origin takes * or an origin such as http://localhost:3000, not {}.", given);
  }
  return origin;
}

// An address, or a name that no public DNS server answers for.
bool is_private_host(std::string_view header) {
  const std::string name = boost::to_lower_copy(std::string(header.substr(0, header.find(':'))));
  return name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string::npos ||
         name.find('.') == std::string::npos || name.ends_with(".localhost") ||
         name.ends_with(".local") || name.ends_with(".internal");
}

// Takes as long wherever the two differ.
bool same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t at = 0; at < given.size(); ++at) {
    difference |= static_cast<uint8_t>(given[at] ^ secret[at % secret.size()]);
  }
  return difference == 0;
}

}  // namespace

Access::Access(std::vector<std::string> keys, std::vector<std::string> origins, bool on_loopback)
    : keys_(std::move(keys)), origins_(std::move(origins)), on_loopback_(on_loopback) {
  for (std::string& origin : origins_) origin = normal_origin(origin);
}

void Access::check_origin(const HttpHead& head) const {
  const std::string_view origin = head.header("origin");
  const auto allows = [&](const std::string& allowed) {
    return allowed == "*" || allowed == origin;
  };
  // The chat page's own. A stranger can point a public name at this server, and then has no key.
  const std::string host(head.header("host"));
  const bool own = (origin == "http://" + host || origin == "https://" + host) &&
                   (!keys_.empty() || is_private_host(host));
  if (head.headers.contains("origin") && !own && std::ranges::none_of(origins_, allows)) {
    throw ApiError(403,
                   fmt::format("pages from {0} may not use this server. To let them, start it with "
                               "--allow-origin {0}.",
                               origin),
                   "origin_not_allowed");
  }
  // A page that points its own name at 127.0.0.1 can read with GET, which sends no Origin.
  if (on_loopback_ && keys_.empty() && !is_private_host(host)) {
    throw ApiError(
        403, fmt::format("this server answers to the name {} only when it has an --api-key.", host),
        "host_not_allowed");
  }
}

std::optional<size_t> Access::check_key(const HttpHead& head) const {
  if (keys_.empty()) return std::nullopt;
  constexpr std::string_view scheme = "bearer ";
  const std::string_view authorization = head.header("authorization");
  const bool has_scheme = boost::to_lower_copy(std::string(authorization)).starts_with(scheme);
  const std::string_view bearer = has_scheme ? authorization.substr(scheme.size()) : "";
  const std::string_view plain = head.header("x-api-key");
  for (const std::string_view given : {bearer, plain}) {
    const auto key = std::ranges::find_if(
        keys_, [&](const std::string& secret) { return same_secret(given, secret); });
    if (key == keys_.end()) continue;
    return keys_.size() > 1 ? std::optional<size_t>(key - keys_.begin()) : std::nullopt;
  }
  throw ApiError(
      401,
      fmt::format(
          "the API key is {}. Send it as \"Authorization: Bearer KEY\" or as \"x-api-key: KEY\".",
          authorization.empty() && plain.empty() ? "missing" : "wrong"),
      "invalid_api_key");
}

}  // namespace spillway
