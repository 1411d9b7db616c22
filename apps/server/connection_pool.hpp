// The open connections. When there are too many, the one that has been idle longest gives way.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>

#include "spillway/posix.hpp"

namespace spillway {

class ConnectionPool {
 public:
  // A socket in the pool. It starts idle, and while it is, it may be shut down at any time.
  class Socket {
   public:
    // Waits until there is room.
    Socket(ConnectionPool& pool, spw::Descriptor descriptor);
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
    ~Socket();

    int descriptor() const { return descriptor_.get(); }
    void mark_idle();  // from now
    void mark_busy();

   private:
    void leave_idle_list();
    void give_way();

    ConnectionPool& pool_;
    spw::Descriptor descriptor_;
    std::optional<std::list<Socket*>::iterator> idle_place_;
    bool closing_ = false;
  };

  explicit ConnectionPool(size_t most_sockets) : most_sockets_(most_sockets) {}

 private:
  size_t most_sockets_;

  // Guards what follows, and the sockets' states.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Socket*> idle_;  // the longest first
  size_t open_ = 0;
  size_t closing_ = 0;
};

}  // namespace spillway
