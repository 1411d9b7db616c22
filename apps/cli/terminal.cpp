#include "terminal.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "base/error.hpp"
#include "base/terminal_text.hpp"
#include "base/time_left.hpp"
#include "base/units.hpp"

namespace spillway::cli {

namespace {

std::atomic<bool> interrupted = false;

class ProgressBar {
 public:
  void operator()(std::string_view what, uint64_t done, uint64_t total) {
    check_interrupt();
    if (what != what_ || done < done_) start(what);
    done_ = done;
    const bool finished = done >= total;
    if (finished ? shown_ : seconds_since(start_ns_) >= next_seconds_) draw(total, finished);
    if (finished) what_.clear();
  }

 private:
  void start(std::string_view what) {
    what_ = what;
    start_ns_ = now_ns();
    next_seconds_ = 1;
    shown_ = false;
    rate_ = {};
  }

  void draw(uint64_t total, bool finished) {
    constexpr size_t width = 14;  // so that the line fits in 80 columns
    const double seconds = seconds_since(start_ns_);
    const size_t filled = finished ? width : done_ * width / total;
    const std::string line =
        fmt::format("{} [{:#<{}}{:.<{}}] {} of {}, {}", what_, "", filled, "", width - filled,
                    decimal_size(done_), decimal_size(total),
                    finished ? rough_duration(seconds) : outlook(seconds, total));
    // A log file gets a line now and then instead.
    const bool terminal = isatty(STDERR_FILENO) != 0;
    std::fputs((terminal ? "\r\033[K" + (finished ? "" : line) : line + "\n").c_str(), stderr);
    next_seconds_ = seconds + (terminal ? 0.1 : 10);
    shown_ = true;
  }

  std::string outlook(double seconds, uint64_t total) {
    rate_.add(seconds, done_);
    const std::optional<double> speed = rate_.per_second();
    const std::optional<double> left = rate_.seconds_left(total);
    if (!speed || !left) return rough_duration(seconds) + " so far";
    return fmt::format("{}/s, {} left", decimal_size(static_cast<uint64_t>(*speed)),
                       rough_duration(*left));
  }

  std::string what_;
  RecentRate rate_;
  uint64_t done_ = 0;
  uint64_t start_ns_ = 0;
  double next_seconds_ = 0;
  bool shown_ = false;
};

}  // namespace

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

void check_interrupt() {
  if (interrupted) throw Interrupted();
}

void print(std::string_view text) {
  const std::string shown = harmless_on(STDOUT_FILENO, text);
  if (std::fwrite(shown.data(), 1, shown.size(), stdout) == shown.size() &&
      std::fflush(stdout) == 0) {
    return;
  }
  if (errno == EPIPE) throw OutputClosed();
  fail("cannot write to standard output: {}.", std::strerror(errno));
}

Progress progress_bar() { return ProgressBar(); }

}  // namespace spillway::cli
