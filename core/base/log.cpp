#include "base/log.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <string>

#include "base/terminal_text.hpp"

namespace spillway {

namespace {
std::atomic<int32_t> lowest_level = SPW_LOG_INFO;
}

void set_log_level(int32_t level) { lowest_level = level; }

void log_message(int32_t level, std::string_view message) {
  if (level < lowest_level) return;
  const std::string line = fmt::format("{}{}\n", level >= SPW_LOG_WARNING ? "warning: " : "",
                                       harmless_on(STDERR_FILENO, message));
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace spillway
