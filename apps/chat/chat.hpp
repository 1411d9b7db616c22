// `spillway chat`: a conversation in the terminal.
#pragma once

#include <filesystem>
#include <string>

#include "openai/query.hpp"

namespace spillway {

struct TerminalChatOptions {
  std::string system_prompt;
  std::string first_message;
  std::filesystem::path history_file;
};

// Answers go to standard output, and all else to standard error. Takes over SIGINT.
void hold_chat(Engine& engine, const QueryDefaults& defaults, const TerminalChatOptions& options);

}  // namespace spillway
