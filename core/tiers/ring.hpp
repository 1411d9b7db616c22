#pragma once

#include <cstdint>
#include <optional>

namespace spillway {

// Hands out contiguous pieces of a buffer, which come back in the same order.
class Ring {
 public:
  struct Piece {
    uint64_t offset = 0;
    uint64_t end_mark = 0;  // on a line that never wraps
  };

  explicit Ring(uint64_t capacity) : capacity_(capacity) {}

  // Empty when older pieces are in the way.
  std::optional<Piece> take(uint64_t bytes) {
    if (bytes > capacity_) return std::nullopt;
    const uint64_t to_wrap = capacity_ - head_ % capacity_;
    const uint64_t start = bytes <= to_wrap ? head_ : head_ + to_wrap;
    if (tail_ == head_) tail_ = start;
    if (start + bytes - tail_ > capacity_) return std::nullopt;
    head_ = start + bytes;
    return Piece{start % capacity_, head_};
  }

  void give_back(const Piece& oldest) { tail_ = oldest.end_mark; }

 private:
  uint64_t capacity_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
};

}  // namespace spillway
