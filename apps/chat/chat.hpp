// `spillway chat`: a conversation in the terminal.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "openai/query.hpp"

namespace spillway {

struct TerminalChatOptions {
  std::string system_prompt;
  std::string first_message;
  std::filesystem::path history_file;
  std::function<void(std::string_view)> print;  // takes the answers
};

// All but the answers goes to standard error. Takes over SIGINT.
void hold_chat(Engine& engine, const QueryDefaults& defaults, const TerminalChatOptions& options);

}  // namespace spillway
