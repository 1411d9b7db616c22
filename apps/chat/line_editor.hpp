#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace spillway {

struct TypedMessage {
  std::string text;
  bool pasted = false;  // in whole or in part
};

// Reads messages from standard input: with editing and history from a terminal, and a line at a
// time from anything else. What it shows goes to standard error.
class LineEditor {
 public:
  // The history lasts for the run, unless it has a file.
  explicit LineEditor(const std::filesystem::path& history_file);
  ~LineEditor();

  bool interactive() const { return terminal_ != nullptr; }
  // None at the end of the input. Ctrl-C, if a handler catches it, gives an empty message.
  std::optional<TypedMessage> read();

 private:
  class Terminal;
  std::unique_ptr<Terminal> terminal_;
};

}  // namespace spillway
