// Takes a command line that was written for llama.cpp. docs/llama-cpp.md lists the flags.
#pragma once

#include "flags.hpp"

namespace spillway::cli {

// The same in the command's own flags, which come first where a name is in both. Says which flags
// are not needed, and why. Refuses those that ask for an answer which spillway would not give.
Arguments translate_llama_flags(const Flags& flags, const Arguments& arguments);

}  // namespace spillway::cli
