// Standard output, the progress bar and Ctrl-C.
#pragma once

#include <string_view>

#include "base/runtime_options.hpp"

namespace spillway::cli {

// Neither is a Failure, so that nothing but `main` catches them.
struct Interrupted {};
struct OutputClosed {};

// From now on the first SIGINT or SIGTERM makes `check_interrupt` throw. A second ends the process.
void catch_interrupts();
void check_interrupt();

// Writes to standard output at once. Throws OutputClosed when nobody reads it any more.
void print(std::string_view text);

// Appears on standard error once the work has taken a second. Throws as `check_interrupt` does.
Progress progress_bar();

}  // namespace spillway::cli
