// Earlier responses, for previous_response_id. They live in memory, within a cap.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace spillway {

// All as the text of JSON, which takes far less memory than its tree.
struct StoredResponse {
  std::string messages;             // of the chat that it answers, without the instructions
  std::vector<std::string> output;  // its items
  std::string response;

  uint64_t bytes() const;
};

// Any thread may call any function. An owner sees only its own responses.
class ResponseStore {
 public:
  explicit ResponseStore(uint64_t most_bytes) : most_bytes_(most_bytes) {}

  // Makes room at the cost of whoever holds most, whose least recently used response goes first.
  // One that is larger than the cap is not kept.
  void put(size_t owner, const std::string& id, StoredResponse response);
  // Null if there is none.
  std::shared_ptr<const StoredResponse> find(size_t owner, const std::string& id);
  bool erase(size_t owner, const std::string& id);

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const StoredResponse>>>;
  struct Shelf {
    Entries entries;  // the least recently used first
    std::map<std::string, Entries::iterator> by_id;
    uint64_t bytes = 0;
  };

  void drop(Shelf& shelf, Entries::iterator entry);

  uint64_t most_bytes_;
  std::mutex mutex_;
  uint64_t bytes_ = 0;
  std::map<size_t, Shelf> shelves_;
};

}  // namespace spillway
