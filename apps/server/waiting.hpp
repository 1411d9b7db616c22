// Waiting for descriptors, with a deadline.
#pragma once

#include <poll.h>

#include <chrono>
#include <initializer_list>
#include <optional>

#include "spillway/posix.hpp"

namespace spillway {

using Seconds = std::chrono::duration<double>;
using Deadline = std::chrono::time_point<std::chrono::steady_clock, Seconds>;

inline Deadline deadline_in(Seconds time) { return std::chrono::steady_clock::now() + time; }

// The position of the first that is ready, or none at the deadline.
std::optional<size_t> wait_for_any(std::initializer_list<pollfd> awaited,
                                   Deadline deadline = Deadline::max());

// A flag that a thread can wait for together with sockets.
class Wakeup {
 public:
  Wakeup();

  void raise() const;  // safe in a signal handler
  void lower() const;
  bool raised() const;
  pollfd awaited() const { return {descriptor_.get(), POLLIN}; }

 private:
  spw::Descriptor descriptor_;
};

}  // namespace spillway
