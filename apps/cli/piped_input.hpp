// Whether standard input is meant for a command that already has a prompt.
#pragma once

namespace spillway::cli {

enum class PipedInput {
  none,   // a terminal, a device, or a file that the calling script is itself reading
  ready,  // to be read to its end
  idle    // a pipe or a socket that the caller seems merely to have left open
};

// Waits up to a second for a writer that is not a command of a shell's pipeline.
PipedInput find_piped_input();

// For after `idle`: refuses to pass off an answer that was made without text that came later.
void refuse_late_input();

}  // namespace spillway::cli
