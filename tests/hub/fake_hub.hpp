#pragma once

#include <filesystem>

#include "hub/hub.hpp"
#include "loopback_server.hpp"
#include "support/files.hpp"

namespace spillway::test {

// The repository acme/tiny, served as the hub serves one: a list in pages, small files behind a
// redirect within the hub, and weights behind a redirect to another server.
class FakeHub : public testing::Test {
 protected:
  using Request = LoopbackServer::Request;
  using Reply = LoopbackServer::Reply;

  FakeHub();

  void add_folder(const std::filesystem::path& folder);
  std::filesystem::path fetch(const std::string& quant = "", const std::string& revision = "");
  std::filesystem::path in_cache(const std::string& relative) const;
  // Everything but folders and locks, from the repository's folder.
  std::vector<std::string> cached_files() const;
  std::string hash_of(const std::string& path) const;
  // For before and after a client in another process, which orders nothing among these threads.
  void synchronize() const;
  // Of the program, which uses this hub and cache. `words` is shell text.
  std::string output_of(const std::string& words, int status = 0) const;

  std::map<std::string, std::string> files_;
  std::map<std::string, uint64_t> claimed_bytes_;
  std::string commit_ = std::string(40, 'a');
  std::string revision_ = "main";  // the name of that commit, as a URL has it
  // Each may change a reply before it is sent.
  std::function<void(const Request&, Reply&)> meddle_with_hub_ = [](auto&, auto&) {};
  std::function<void(const Request&, Reply&)> meddle_with_store_ = [](auto&, auto&) {};
  HubProgress progress_ = [](auto, auto, auto) {};

  TemporaryFolder home_;
  HubSettings settings_;
  LoopbackServer store_;
  LoopbackServer hub_;

 private:
  Reply answer_as_hub(const Request& request) const;
  Reply list_page(size_t first) const;
  Reply content(const Request& request) const;
};

// Bytes in which no stretch repeats.
std::string noise(size_t bytes);

}  // namespace spillway::test
