#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/json.hpp"
#include "text/reply_parser.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

namespace jinja {
class Template;
}

struct ChatMessage {
  std::string role;  // system, user or assistant
  std::string content;
};

struct ChatOptions {
  const Json* tools = nullptr;      // in OpenAI's form
  std::optional<bool> thinking;     // unset leaves it to the template
  const Json* variables = nullptr;  // an object of further variables for the template
  bool add_generation_prompt = true;
  std::time_t now = std::time(nullptr);
  uint64_t context = UINT64_MAX;  // for screen_prompt_length
  std::string effort;             // OpenAI's reasoning_effort, unless `variables` has its own
};

struct ChatPrompt {
  std::string text;
  std::vector<Token> tokens;
  ReplyFormat reply;
  std::string_view template_source;  // valid as long as the ChatTemplate
};

// The model's own way to write a conversation. Control tokens come only from the template, never
// from the messages. Any thread may call `apply`.
class ChatTemplate {
 public:
  // Takes the model's template, unless there is a `replacement`, and refuses if there is neither
  // or if it leaves out what the user says. The tokenizer must outlive this.
  explicit ChatTemplate(const Tokenizer& tokenizer, const std::string& replacement = {});
  ~ChatTemplate();

  static bool exists(const Tokenizer& tokenizer) {
    return !tokenizer.vocabulary().chat_template.empty();
  }

  // `messages` is a list in OpenAI's form, which is fitted to the template. If the assistant's is
  // the last, the prompt continues it. Refuses what is malformed, and what the template does.
  ChatPrompt apply(const Json& messages, const ChatOptions& options = {}) const;
  ChatPrompt apply_to_texts(std::span<const ChatMessage> messages,
                            const ChatOptions& options = {}) const;

 private:
  bool ignores_the_user() const;

  const Tokenizer& tokenizer_;
  std::string source_;
  std::string tool_source_;  // empty if it takes no tools
  std::unique_ptr<const jinja::Template> plain_;
  std::unique_ptr<const jinja::Template> with_tools_;  // if that is another template
};

}  // namespace spillway
