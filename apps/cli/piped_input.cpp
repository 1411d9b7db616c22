#include "piped_input.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"

namespace spillway::cli {

namespace {

constexpr int patience_ms = 1000;

// In `slow | spillway`, the pipe is another process's standard output. A program that starts us
// and leaves our standard input open holds it under some other number.
bool is_output_of_a_process(const struct stat& pipe) {
  std::error_code unlisted;
  for (const auto& process : std::filesystem::directory_iterator("/proc", unlisted)) {
    struct stat output {};
    if (stat((process.path() / "fd/1").c_str(), &output) == 0 && output.st_dev == pipe.st_dev &&
        output.st_ino == pipe.st_ino) {
      return true;
    }
  }
  return false;
}

bool becomes_readable(int milliseconds) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, milliseconds) > 0;
}

}  // namespace

PipedInput find_piped_input() {
  struct stat input {};
  fstat(STDIN_FILENO, &input);
  if (S_ISREG(input.st_mode)) {
    // In `while read line; do ...; done < list`, the rest of the list is the loop's.
    return lseek(STDIN_FILENO, 0, SEEK_CUR) == 0 ? PipedInput::ready : PipedInput::none;
  }
  if (!S_ISFIFO(input.st_mode) && !S_ISSOCK(input.st_mode)) return PipedInput::none;
  if (becomes_readable(patience_ms)) return PipedInput::ready;
  // A service or a remote shell may have one socket for both input and output.
  if (S_ISFIFO(input.st_mode) && is_output_of_a_process(input)) {
    inform("Waiting for the text on standard input.");
    return PipedInput::ready;
  }
  if (becomes_readable(0)) return PipedInput::ready;  // its writer has ended meanwhile
  inform("Standard input is open but silent, so the prompt is -p alone. With -f -, it waits.");
  return PipedInput::idle;
}

void refuse_late_input() {
  int bytes = 0;
  if (ioctl(STDIN_FILENO, FIONREAD, &bytes) != 0 || bytes == 0) return;
  refuse("text came on standard input after the answer began without it. Add -f - to wait for it.");
}

}  // namespace spillway::cli
