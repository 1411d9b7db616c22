// Bounds what all requests hold together: their bodies, prompts and unsent answers.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include "openai/query.hpp"

namespace spillway {

class MemoryBudget {
 public:
  // What one request holds.
  class Lease {
   public:
    Lease(MemoryBudget& budget, uint64_t client) : budget_(budget), client_(client) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    // Throws ApiError: 429 if others hold the memory, and 400 if it could never be had.
    void resize(uint64_t bytes);
    void grow(uint64_t bytes) { resize(bytes_ + bytes); }

   private:
    MemoryBudget& budget_;
    uint64_t client_;
    uint64_t bytes_ = 0;
  };

  explicit MemoryBudget(uint64_t bytes) : most_bytes_(bytes) {}

 private:
  uint64_t most_bytes_;
  std::mutex mutex_;
  uint64_t bytes_ = 0;
  std::map<uint64_t, uint64_t> client_bytes_;
};

// Estimates of what stays in memory until a request has been answered.
uint64_t held_bytes(const Query& query);
uint64_t held_bytes(const Output& output, bool streamed);

}  // namespace spillway
