// One model's repository on the hub, through the hub's HTTP API.
#pragma once

#include <functional>
#include <string>

#include "hub/http.hpp"
#include "hub/hub.hpp"
#include "hub/listing.hpp"

namespace spillway {

class Repository {
 public:
  using Receiver = std::function<void(std::string_view)>;

  Repository(const HubSettings& settings, const ModelName& model, std::function<void()> tick);

  const std::string& name() const { return name_; }
  const HubSettings& settings() const { return settings_; }

  // To the same commit, for another thread to read with.
  Repository another_connection(std::function<void()> tick) const;

  // The revision as it is now. Later reads are of that commit. Tries once, and throws Outage.
  Listing list();
  Listing list_patiently();

  // `bytes` of a file from `first_byte` on. Resumes for as long as attempts bring something.
  void read(const RepositoryFile& file, uint64_t first_byte, uint64_t bytes,
            const Receiver& receive);
  // Whether the last read got a range as such, and not as a part of the whole file.
  bool sent_a_range() const { return sent_a_range_; }

 private:
  // Goes on without a token that the hub rejects, where that is enough.
  HttpReply send(HttpRequest request);
  HttpReply get(const HttpRequest& request);
  std::string get_text(const std::string& url, HttpReply& reply);
  void add_files(const std::string& page, Listing& listing) const;
  // Repeats `attempt` after an Outage, with growing pauses. Any progress forgives the failures.
  void persist(const std::function<void()>& attempt, const uint64_t& progress);
  void pause(std::chrono::milliseconds time) const;
  void check_token() const;
  [[noreturn]] void refuse_gated() const;

  const HubSettings& settings_;
  std::string name_;
  std::string revision_;
  std::function<void()> tick_;
  HttpClient client_;
  std::string commit_;
  std::string token_rejection_;  // the hub's answer to the token, which is then no longer sent
  // Where the hub last sent us for a file. It limits how often it is asked, and its store does not.
  std::string link_;
  std::string linked_path_;
  bool sent_a_range_ = false;
};

}  // namespace spillway
