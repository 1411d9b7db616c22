// Asynchronous reads from a blocking function: a pool of threads shares each read's pieces.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "spillway/read_queue.hpp"

namespace spw {

class ReaderPool final : public Reader {
 public:
  // Runs on several threads at once, and throws when the piece cannot be read.
  using Transfer = std::function<void(const Piece&)>;

  ReaderPool(uint64_t threads, uint64_t piece_bytes, Transfer transfer)
      : piece_bytes_(piece_bytes), transfer_(std::move(transfer)) {
    for (uint64_t i = 0; i < threads; ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    }
  }
  ~ReaderPool() override { drain(); }

  void submit(const spw_read& read, const Shard& shard) override {
    const std::lock_guard lock(mutex_);
    queue_.add(read, shard);
    const uint64_t pieces = divide_up(read.bytes, piece_bytes_);
    for (uint64_t i = 0; i < pieces && i < threads_.size(); ++i) piece_waits_.notify_one();
  }

  size_t poll(uint64_t timeout_ns, std::span<uint64_t> tags) override {
    std::unique_lock lock(mutex_);
    progressed_.wait_for(lock, std::chrono::nanoseconds(capped_wait_ns(timeout_ns)),
                         [&] { return queue_.has_news(); });
    return queue_.collect(tags);
  }

  void drain() noexcept override {
    std::unique_lock lock(mutex_);
    queue_.abandon();
    progressed_.wait(lock, [&] { return busy_ == 0; });
    queue_.clear();
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (piece_waits_.wait(lock, stop, [&] { return queue_.has_piece(); })) {
      const Piece piece = queue_.take(piece_bytes_);
      ++busy_;
      lock.unlock();
      spw_error error;
      const spw_status status = guard(&error, [&] { transfer_(piece); });
      lock.lock();
      if (status == SPW_OK) {
        queue_.finish(piece);
      } else {
        queue_.fail(Failure(status, error.message));
      }
      if (--busy_ == 0 || queue_.has_news()) progressed_.notify_one();
    }
  }

  uint64_t piece_bytes_;
  Transfer transfer_;
  std::mutex mutex_;
  std::condition_variable_any piece_waits_;
  std::condition_variable progressed_;
  ReadQueue queue_;
  uint64_t busy_ = 0;
  std::vector<std::jthread> threads_;  // last, so that they stop first
};

}  // namespace spw
