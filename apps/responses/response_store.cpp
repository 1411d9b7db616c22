#include "responses/response_store.hpp"

#include <algorithm>

namespace spillway {

uint64_t StoredResponse::bytes() const {
  constexpr uint64_t entry_bytes = 512;  // its id, and its nodes in the store
  uint64_t bytes = entry_bytes + messages.capacity() + response.capacity();
  for (const std::string& item : output) bytes += sizeof(std::string) + item.capacity();
  return bytes;
}

void ResponseStore::put(size_t owner, const std::string& id, StoredResponse response) {
  response.messages.shrink_to_fit();
  response.response.shrink_to_fit();
  const auto stored = std::make_shared<const StoredResponse>(std::move(response));
  if (stored->bytes() > most_bytes_) return;
  const std::lock_guard lock(mutex_);
  Shelf& own = shelves_[owner];
  own.by_id[id] = own.entries.emplace(own.entries.end(), id, stored);
  own.bytes += stored->bytes();
  bytes_ += stored->bytes();
  while (bytes_ > most_bytes_) {
    const auto held = [](const auto& shelf) { return shelf.second.bytes; };
    Shelf& fullest = std::ranges::max_element(shelves_, {}, held)->second;
    drop(fullest, fullest.entries.begin());
  }
}

std::shared_ptr<const StoredResponse> ResponseStore::find(size_t owner, const std::string& id) {
  const std::lock_guard lock(mutex_);
  Shelf& own = shelves_[owner];
  const auto found = own.by_id.find(id);
  if (found == own.by_id.end()) return nullptr;
  own.entries.splice(own.entries.end(), own.entries, found->second);
  return found->second->second;
}

bool ResponseStore::erase(size_t owner, const std::string& id) {
  const std::lock_guard lock(mutex_);
  Shelf& own = shelves_[owner];
  const auto found = own.by_id.find(id);
  if (found == own.by_id.end()) return false;
  drop(own, found->second);
  return true;
}

void ResponseStore::drop(Shelf& shelf, Entries::iterator entry) {
  shelf.bytes -= entry->second->bytes();
  bytes_ -= entry->second->bytes();
  shelf.by_id.erase(entry->first);
  shelf.entries.erase(entry);
}

}  // namespace spillway
