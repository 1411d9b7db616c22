#include "server/connection_pool.hpp"

#include <sys/socket.h>

namespace spillway {

ConnectionPool::Socket::Socket(ConnectionPool& pool, spw::Descriptor descriptor)
    : pool_(pool), descriptor_(std::move(descriptor)) {
  std::unique_lock lock(pool.mutex_);
  while (pool.open_ >= pool.most_sockets_) {
    if (pool.closing_ == 0 && !pool.idle_.empty()) pool.idle_.front()->give_way();
    pool.changed_.wait(lock);
  }
  idle_place_ = pool.idle_.insert(pool.idle_.end(), this);
  ++pool.open_;
}

ConnectionPool::Socket::~Socket() {
  const std::lock_guard lock(pool_.mutex_);
  leave_idle_list();
  --pool_.open_;
  if (closing_) --pool_.closing_;
  pool_.changed_.notify_all();
}

void ConnectionPool::Socket::mark_idle() {
  const std::lock_guard lock(pool_.mutex_);
  if (closing_) return;
  leave_idle_list();
  idle_place_ = pool_.idle_.insert(pool_.idle_.end(), this);
  pool_.changed_.notify_all();
}

void ConnectionPool::Socket::mark_busy() {
  const std::lock_guard lock(pool_.mutex_);
  leave_idle_list();
}

void ConnectionPool::Socket::leave_idle_list() {
  if (idle_place_) pool_.idle_.erase(*idle_place_);
  idle_place_.reset();
}

// Its own thread then sees a client that has hung up.
void ConnectionPool::Socket::give_way() {
  leave_idle_list();
  closing_ = true;
  ++pool_.closing_;
  shutdown(descriptor(), SHUT_RDWR);
}

}  // namespace spillway
