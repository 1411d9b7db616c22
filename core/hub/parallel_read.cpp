#include "hub/parallel_read.hpp"

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>

#include "base/log.hpp"
#include "spillway/posix.hpp"

namespace spillway {

namespace {

constexpr uint64_t least_pieces = 4;
// So that a connection need not idle while an earlier piece ends.
constexpr uint64_t spare_buffers = 4;

// Each connection takes the next piece and fills a buffer of a ring, which the caller empties.
class ParallelRead {
 public:
  ParallelRead(const Repository& repository, const RepositoryFile& file, uint64_t first_byte)
      : file_(file),
        first_byte_(first_byte),
        piece_bytes_(repository.settings().piece_bytes),
        pieces_(spw::divide_up(file.bytes - first_byte, piece_bytes_)),
        buffers_(std::min(pieces_, repository.settings().connections + spare_buffers)),
        memory_(spw::Mapping::anonymous(buffers_.size() * piece_bytes_)) {
    for (uint64_t i = 0; i < std::min(pieces_, repository.settings().connections); ++i) {
      connections_.push_back(repository.another_connection([this] {
        if (stopping_) fail("the download has ended.");
      }));
    }
  }
  ParallelRead(const ParallelRead&) = delete;
  ParallelRead& operator=(const ParallelRead&) = delete;

  ~ParallelRead() {
    change([&] { stopping_ = true; });
    for (std::thread& thread : threads_) thread.join();
  }

  // Throws a piece's failure once all before it has been handed on.
  void run(const Repository::Receiver& receive, const std::function<void(uint64_t)>& tick) {
    for (Repository& connection : connections_) {
      threads_.emplace_back([this, &connection] { fetch_pieces(connection); });
    }
    for (uint64_t piece = 0; piece < pieces_; ++piece) {
      Buffer& buffer = buffers_[piece % buffers_.size()];
      for (uint64_t handed = 0; handed < bytes_of(piece);) {
        std::unique_lock lock(mutex_);
        changed_.wait_for(lock, std::chrono::milliseconds(100),
                          [&] { return buffer.filled > handed || buffer.failure; });
        if (buffer.filled == handed && buffer.failure) std::rethrow_exception(buffer.failure);
        const uint64_t filled = buffer.filled;
        uint64_t ahead = 0;
        for (const Buffer& other : buffers_) ahead += &other != &buffer ? other.filled : 0;
        lock.unlock();
        if (filled > handed) receive({memory_of(piece) + handed, filled - handed});
        handed = filled;
        tick(ahead);
      }
      change([&] {
        buffer = {};
        ++pieces_handed_;
      });
    }
  }

 private:
  struct Buffer {
    uint64_t filled = 0;
    std::exception_ptr failure;
  };

  uint64_t start_of(uint64_t piece) const { return first_byte_ + piece * piece_bytes_; }
  uint64_t bytes_of(uint64_t piece) const {
    return std::min(piece_bytes_, file_.bytes - start_of(piece));
  }
  char* memory_of(uint64_t piece) const {
    return reinterpret_cast<char*>(memory_.data()) + piece % buffers_.size() * piece_bytes_;
  }

  template <class Change>
  void change(const Change& make) {
    const std::lock_guard lock(mutex_);
    make();
    changed_.notify_all();
  }

  std::optional<uint64_t> take_piece() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock,
                  [&] { return stopping_ || pieces_taken_ < pieces_handed_ + buffers_.size(); });
    if (stopping_ || pieces_taken_ == pieces_) return std::nullopt;
    return pieces_taken_++;
  }

  void fetch_pieces(Repository& connection) {
    while (const std::optional<uint64_t> piece = take_piece()) {
      Buffer& buffer = buffers_[*piece % buffers_.size()];
      uint64_t filled = 0;
      try {
        connection.read(file_, start_of(*piece), bytes_of(*piece), [&](std::string_view data) {
          std::memcpy(memory_of(*piece) + filled, data.data(), data.size());
          change([&] { buffer.filled = filled += data.size(); });
        });
      } catch (...) {
        // With its last byte in, the buffer may already serve another piece.
        if (filled < bytes_of(*piece)) change([&] { buffer.failure = std::current_exception(); });
        if (filled < bytes_of(*piece)) return;
      }
    }
  }

  const RepositoryFile& file_;
  uint64_t first_byte_;
  uint64_t piece_bytes_;
  uint64_t pieces_;
  std::vector<Buffer> buffers_;
  spw::Mapping memory_;
  std::vector<Repository> connections_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t pieces_taken_ = 0;
  uint64_t pieces_handed_ = 0;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

void read_in_parallel(Repository& repository, const RepositoryFile& file, uint64_t first_byte,
                      const Repository::Receiver& receive,
                      const std::function<void(uint64_t)>& tick) {
  const HubSettings& settings = repository.settings();
  uint64_t next = first_byte;
  const Repository::Receiver hand_on = [&](std::string_view data) {
    receive(data);
    next += data.size();
  };
  const auto read_alone = [&](uint64_t bytes) {
    repository.read(file, next, bytes, [&](std::string_view data) {
      hand_on(data);
      tick(0);
    });
  };
  if (settings.connections > 1 && file.bytes - next >= least_pieces * settings.piece_bytes) {
    // The first piece shows whether the server honours ranges, and where the file lies.
    read_alone(settings.piece_bytes);
    try {
      if (repository.sent_a_range()) ParallelRead(repository, file, next).run(hand_on, tick);
    } catch (const Outage& outage) {
      debug("going on with one connection: {}", outage.what());
    }
  }
  read_alone(file.bytes - next);
}

}  // namespace spillway
