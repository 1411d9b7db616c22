#include "server/waiting.hpp"

#include <sys/eventfd.h>

#include <cmath>
#include <vector>

#include "base/error.hpp"

namespace spillway {

std::optional<size_t> wait_for_any(std::initializer_list<pollfd> awaited, Deadline deadline) {
  std::vector<pollfd> polled = awaited;
  for (;;) {
    const double seconds = Seconds(deadline - std::chrono::steady_clock::now()).count();
    const auto milliseconds = static_cast<int>(std::ceil(std::clamp(seconds, 0.0, 3600.0) * 1000));
    if (poll(polled.data(), polled.size(), milliseconds) < 0 && errno != EINTR) {
      fail("cannot wait for the network: {}", spw::error_text());
    }
    const auto ready = std::ranges::find_if(polled, &pollfd::revents);
    if (ready != polled.end()) return ready - polled.begin();
    if (milliseconds == 0) return std::nullopt;
  }
}

Wakeup::Wakeup() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!descriptor_) fail("cannot create an event: {}", spw::error_text());
}

void Wakeup::raise() const { eventfd_write(descriptor_.get(), 1); }

void Wakeup::lower() const {
  eventfd_t count = 0;
  eventfd_read(descriptor_.get(), &count);
}

bool Wakeup::raised() const { return wait_for_any({awaited()}, Deadline()).has_value(); }

}  // namespace spillway
