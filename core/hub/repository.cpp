#include "hub/repository.hpp"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "base/log.hpp"
#include "model/file_checks.hpp"
#include "model/json_document.hpp"

namespace spillway {

namespace {

constexpr int most_attempts = 5;
constexpr std::chrono::seconds longest_wait{600};
constexpr std::chrono::milliseconds between_ticks{100};
constexpr int most_pages = 100;  // of a thousand files each
constexpr uint64_t most_file_bytes = uint64_t{1} << 50;

// Hashes and paths become names in the cache, so the server's word is not enough.
std::string hash_in(const JsonValue& value, size_t digits) {
  const auto text = value.get<std::string_view>();
  if (text.size() != digits || text.find_first_not_of("0123456789abcdef") != text.npos) {
    value.reject(fmt::format("{} hexadecimal digits", digits));
  }
  return std::string(text);
}

bool stays_inside(std::string_view path) {
  const std::string walled = fmt::format("/{}/", path);
  return walled.find("/../") == walled.npos && walled.find("//") == walled.npos &&
         std::ranges::none_of(path, [](unsigned char c) { return c < ' '; });
}

// Link: <https://...>; rel="next"
std::string next_page_of(const HttpReply& reply) {
  const std::string link = reply.header("link");
  const size_t relation = link.find("rel=\"next\"");
  const size_t open = link.rfind('<', relation);
  if (relation == link.npos || open == link.npos) return "";
  return link.substr(open + 1, link.find('>', open) - open - 1);
}

// RateLimit: "resolvers";r=0;t=55 says that no request remains for 55 seconds, rounded down.
std::chrono::seconds wait_asked_by(const HttpReply& reply) {
  std::string limit = reply.header("ratelimit");
  std::erase(limit, ' ');
  constexpr std::string_view spent = ";r=0;t=";
  const size_t at = reply.status == 429 ? limit.find(spent) : limit.npos;
  const std::string seconds =
      at != limit.npos ? limit.substr(at + spent.size()) : reply.header("retry-after");
  const long asked = std::clamp(std::strtol(seconds.c_str(), nullptr, 10), 0L, 1L << 30);
  return std::chrono::seconds(asked + (at != limit.npos ? 1 : 0));
}

std::string answer_in(const HttpReply& reply) {
  const std::string message = reply.header("x-error-message");
  return fmt::format("{} answered {}{}{}", reply.origin, reply.status, message.empty() ? "" : ": ",
                     printable(message));
}

// In a URL it is one part of the path, even if it is refs/pr/1.
std::string encoded_revision(std::string_view revision) {
  std::string encoded = percent_encoded(revision);
  for (size_t at = 0; (at = encoded.find('/', at)) != encoded.npos;) encoded.replace(at, 1, "%2F");
  return encoded;
}

}  // namespace

Repository::Repository(const HubSettings& settings, const ModelName& model,
                       std::function<void()> tick)
    : settings_(settings),
      name_(model.repository),
      revision_(model.revision_or_main()),
      tick_(std::move(tick)),
      client_(settings.endpoint, settings.token, tick_) {}

Repository Repository::another_connection(std::function<void()> tick) const {
  Repository other(settings_, {name_, "", revision_}, std::move(tick));
  other.commit_ = commit_;
  other.token_rejection_ = token_rejection_;
  other.link_ = link_;
  other.linked_path_ = linked_path_;
  return other;
}

void Repository::check_token() const {
  if (token_rejection_.empty()) return;
  refuse(
      "the hub rejects your token ({}), and does not give {} without one. Set HF_TOKEN to a new "
      "one from {}/settings/tokens.",
      token_rejection_, name_, settings_.endpoint);
}

void Repository::refuse_gated() const {
  check_token();
  refuse(
      "{} is gated. Accept its terms at {}/{}, {}.", name_, settings_.endpoint, name_,
      settings_.token.empty()
          ? fmt::format("then set HF_TOKEN to a token from {}/settings/tokens", settings_.endpoint)
          : "with the account of your HF_TOKEN, and let that token read gated repositories");
}

HttpReply Repository::send(HttpRequest request) {
  request.with_token = !settings_.token.empty() && token_rejection_.empty();
  HttpReply reply = client_.get(request);
  if (!request.with_token || reply.status != 401 || reply.origin != client_.home_origin()) {
    return reply;
  }
  token_rejection_ = answer_in(reply);
  warn("the hub rejects your token ({}). Trying without it.", token_rejection_);
  request.with_token = false;
  return client_.get(request);
}

HttpReply Repository::get(const HttpRequest& request) {
  HttpReply reply = send(request);
  if (reply.succeeded()) return reply;
  const std::string code = reply.header("x-error-code");
  const std::string answer = answer_in(reply);
  // Files come from other hosts, under links that expire.
  const bool passing = reply.status >= 500 || reply.status == 408 || reply.status == 429;
  if (passing || reply.origin != client_.home_origin()) throw Outage(answer, wait_asked_by(reply));

  if (code == "GatedRepo") refuse_gated();
  if (code == "RevisionNotFound") {
    refuse("{} has no branch, tag or commit {}.", name_, printable(revision_));
  }
  // The hub answers 401 for a repository that does not exist, so as not to reveal private ones.
  if (code == "RepoNotFound" || reply.status == 401) {
    check_token();
    refuse("the hub has no model {} ({}). Check the name; for a private model, set HF_TOKEN.",
           name_, answer);
  }
  refuse("cannot get {}: {}.", name_, answer);
}

std::string Repository::get_text(const std::string& url, HttpReply& reply) {
  std::string text;
  reply =
      get({.url = url, .timeout = settings_.list_timeout, .receive = [&](std::string_view data) {
             check_document_size(url, text.size() + data.size());
             text += data;
           }});
  // As a hotel's network does, with its login page.
  if (const size_t first = text.find_first_not_of(" \t\r\n");
      first == text.npos || (text[first] != '{' && text[first] != '[')) {
    throw Outage(fmt::format("{} answered with something other than JSON", reply.origin));
  }
  return text;
}

void Repository::add_files(const std::string& page, Listing& listing) const {
  const JsonDocument entries("the hub's list of " + name_, page);
  for (const JsonValue& entry : entries.root().items()) {
    if (entry["type"].text_or() != "file") continue;
    const std::string path(entry["path"].get<std::string_view>());
    if (!stays_inside(path)) entry["path"].reject("a path inside the repository");
    const JsonValue large = entry["lfs"];
    // Those who may not download a file are shown asterisks for its hash.
    if (large["oid"].text_or().starts_with('*')) refuse_gated();
    listing.files[path] = {path, (large ? large : entry)["size"].count(most_file_bytes),
                           large ? hash_in(large["oid"], 64) : hash_in(entry["oid"], 40)};
  }
}

Listing Repository::list() {
  const std::string api = fmt::format("{}/api/models/{}", settings_.endpoint, name_);
  HttpReply reply;
  const JsonDocument revision("the hub's record of " + name_,
                              get_text(api + "/revision/" + encoded_revision(revision_), reply));
  commit_ = hash_in(revision.root()["sha"], 40);

  Listing listing{commit_};
  std::string url = fmt::format("{}/tree/{}?recursive=true&expand=false", api, commit_);
  for (int pages = 0; !url.empty(); ++pages, url = next_page_of(reply)) {
    if (pages == most_pages) refuse("{} lists more than {} pages of files.", name_, most_pages);
    add_files(get_text(url, reply), listing);
  }
  return listing;
}

Listing Repository::list_patiently() {
  Listing listing;
  persist([&] { listing = list(); }, 0);
  return listing;
}

void Repository::read(const RepositoryFile& file, uint64_t first_byte, uint64_t bytes,
                      const Receiver& receive) {
  const std::string url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_, commit_,
                                      percent_encoded(file.path));
  uint64_t done = 0;
  const auto count = [&](std::string_view data) {
    if (data.size() > bytes - done) {
      fail("the hub sends more of {} than the {} bytes that it lists.", file.path, file.bytes);
    }
    receive(data);
    done += data.size();
  };
  const uint64_t range = settings_.range_bytes;
  const bool open_ended = first_byte + bytes == file.bytes && file.bytes <= range;
  persist(
      [&] {
        while (done < bytes) {
          const uint64_t due = done + std::min(bytes - done, range);
          // A link expires, so after any failure the hub is asked again.
          const bool linked = std::exchange(linked_path_, "") == file.path;
          const HttpReply reply =
              get({linked ? link_ : url, settings_.download_timeout, first_byte + done,
                   open_ended ? std::nullopt : std::optional(bytes - done), count, range});
          sent_a_range_ = reply.status == 206;
          link_ = reply.url;
          if (done >= due && reply.origin != client_.home_origin()) linked_path_ = file.path;
          if (done < due) throw Outage(fmt::format("{} ended early", file.path));
        }
      },
      done);
}

void Repository::persist(const std::function<void()>& attempt, const uint64_t& progress) {
  for (int failures = 0;;) {
    const uint64_t before = progress;
    try {
      return attempt();
    } catch (const Outage& outage) {
      failures = progress != before ? 1 : failures + 1;
      if (failures == most_attempts || outage.wait() > longest_wait) {
        throw Outage(fmt::format("cannot download {} ({}). Run the command again to go on.", name_,
                                 outage.what()));
      }
      if (outage.wait().count() > 0) {
        inform("Waiting {} s, as asked ({}).", outage.wait().count(), outage.what());
      } else {
        debug("{}; trying again.", outage.what());
      }
      pause(std::max<std::chrono::milliseconds>(outage.wait(),
                                                settings_.first_pause * (1 << (failures - 1))));
    }
  }
}

void Repository::pause(std::chrono::milliseconds time) const {
  for (; time.count() > 0; time -= between_ticks) {
    std::this_thread::sleep_for(std::min(time, between_ticks));
    tick_();
  }
}

}  // namespace spillway
