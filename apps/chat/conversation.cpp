#include "chat/conversation.hpp"

#include "base/error.hpp"
#include "engine/engine.hpp"

namespace spillway {

Conversation::Conversation(Engine& engine, QueryDefaults defaults)
    : defaults_(std::move(defaults)),
      template_(engine.tokenizer(), defaults_.chat_template),
      generator_(engine),
      context_(engine.context()) {
  defaults_.request.sampling.validate();
}

ChatPrompt Conversation::prompt_for(const std::string& message) const {
  std::vector<ChatMessage> messages = turns_;
  if (!system_prompt_.empty()) messages.insert(messages.begin(), {"system", system_prompt_});
  messages.push_back({"user", message});
  return template_.apply_to_texts(messages, {.thinking = defaults_.thinking,
                                             .now = started_,
                                             .context = context_,
                                             .effort = defaults_.effort});
}

std::optional<Ending> Conversation::say(const std::string& message, const Listener& listener) {
  ChatPrompt prompt = prompt_for(message);
  Request request = defaults_.request;
  request.prompt = std::move(prompt.tokens);
  request.sampling.seed = defaults_.seed.value_or(random_seed()) + turns_.size() / 2;
  stop_in_content(request, prompt.reply);
  const RequestId id = generator_.submit(std::move(request));

  ReplyParser parser(std::move(prompt.reply));
  std::string answer;
  std::optional<Ending> ending;
  for (bool wanted = true; wanted && !ending;) {
    ReplyParts added;
    for (const Output& output : generator_.step()) {
      ending = output.ending;
      added += parser.push(output.marked_text, ending.has_value());
    }
    answer += added.content;
    wanted = listener(added);
  }
  generator_.cancel(id);
  if (ending && ending->reason == Ending::Reason::error) fail("{}", ending->error);
  turns_.push_back({"user", message});
  turns_.push_back({"assistant", answer});
  return ending;
}

bool Conversation::undo() {
  if (turns_.empty()) return false;
  turns_.resize(turns_.size() - 2);
  return true;
}

}  // namespace spillway
