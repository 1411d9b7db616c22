#pragma once

#include <functional>
#include <string>
#include <vector>

#include "openai/query.hpp"

namespace spillway {

// The turns so far. The generator keeps their tokens, so a turn computes only what is new.
class Conversation {
 public:
  // Called after each pass with what it added. Returning false stops the answer.
  using Listener = std::function<bool(const ReplyParts&)>;

  Conversation(Engine& engine, QueryDefaults defaults);

  // The turn is kept with as much of its answer as there is, and forgotten if it is refused or
  // fails. There is no ending if the listener stopped it.
  std::optional<Ending> say(const std::string& message, const Listener& listener);

  void set_system_prompt(std::string text) { system_prompt_ = std::move(text); }
  void clear() { turns_.clear(); }
  // Forgets the last message and its answer, if there is one.
  bool undo();

 private:
  ChatPrompt prompt_for(const std::string& message) const;

  QueryDefaults defaults_;
  ChatTemplate template_;
  Generator generator_;
  uint64_t context_;
  std::time_t started_ = std::time(nullptr);  // a date in the template must not change midway
  std::string system_prompt_;
  std::vector<ChatMessage> turns_;
};

}  // namespace spillway
