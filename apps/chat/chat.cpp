#include "chat/chat.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/terminal_text.hpp"
#include "chat/conversation.hpp"
#include "chat/line_editor.hpp"
#include "engine/engine.hpp"

namespace spillway {
namespace {

constexpr std::string_view chat_help =
    "/system TEXT  set the system prompt, or remove it\n"
    "/undo         forget the last message and its answer\n"
    "/clear        start a new conversation\n"
    "/exit         leave, as Ctrl-D does\n"
    "Alt-Enter starts a new line. Pasted lines stay one message. Ctrl-C stops an answer.";

std::atomic<bool> interrupted = false;

// An answer stops between passes. A second Ctrl-C does not wait for that, and ends the program.
// Only a read at the prompt is to be broken off, never a write.
void catch_one_interrupt(bool at_prompt) {
  interrupted = false;
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | (at_prompt ? 0 : SA_RESTART));
  sigaction(SIGINT, &action, nullptr);
}

void show_aside(std::string_view text) {
  const std::string shown = harmless_on(STDERR_FILENO, text);
  std::fprintf(stderr, isatty(STDERR_FILENO) != 0 ? "\x1b[2m%s\x1b[0m" : "%s", shown.c_str());
}

void answer_message(Conversation& conversation, const std::string& message,
                    const TerminalChatOptions& options) {
  const uint64_t start_ns = now_ns();
  bool reasoning = false;
  const auto ending = conversation.say(message, [&](const ReplyParts& added) {
    if (!added.reasoning.empty()) {
      show_aside(added.reasoning);
      reasoning = true;
    }
    if (!added.content.empty() && std::exchange(reasoning, false)) show_aside("\n\n");
    options.print(added.content);
    return !interrupted;
  });
  options.print("\n");
  if (!ending) {
    show_aside("[stopped]\n");
    return;
  }
  show_aside(fmt::format("[{} tokens read, {} reused, {} written in {:.1f} s{}]\n",
                         ending->prompt_tokens - ending->cached_tokens, ending->cached_tokens,
                         ending->generated_tokens, seconds_since(start_ns),
                         ending->reason == Ending::Reason::length ? "; cut off by -n or -c" : ""));
}

// False if it is no command. Anything else that starts with a slash, such as a path, is a message.
bool obey_command(Conversation& conversation, std::string_view line) {
  constexpr std::string_view system_command = "/system ";
  if (line == "/help") {
    inform("{}", chat_help);
  } else if (line == "/clear") {
    conversation.clear();
    inform("The conversation starts anew.");
  } else if (line == "/undo") {
    inform("{}", conversation.undo() ? "The last turn is forgotten." : "There is nothing to undo.");
  } else if (line == "/system" || line.starts_with(system_command)) {
    const std::string text(line.substr(std::min(line.size(), system_command.size())));
    conversation.set_system_prompt(text);
    inform("The system prompt is {}.", text.empty() ? "removed" : "set");
  } else {
    return false;
  }
  return true;
}

}  // namespace

void hold_chat(Engine& engine, const QueryDefaults& defaults, const TerminalChatOptions& options) {
  Conversation conversation(engine, defaults);
  conversation.set_system_prompt(options.system_prompt);
  LineEditor editor(options.history_file);
  engine.load();
  if (editor.interactive()) inform("Chatting with {}. /help lists the commands.", engine.name());

  const auto next_message = [&] {
    if (editor.interactive()) catch_one_interrupt(/*at_prompt=*/true);
    return editor.read();
  };
  for (std::optional message = TypedMessage{options.first_message, true}; message;
       message = next_message()) {
    const std::string line = message->text.substr(0, message->text.find_last_not_of(" \t\n") + 1);
    if (line.empty()) continue;
    if (!message->pasted && (line == "/exit" || line == "/quit")) return;
    if (!message->pasted && obey_command(conversation, line)) continue;
    try {
      if (editor.interactive()) catch_one_interrupt(/*at_prompt=*/false);
      answer_message(conversation, message->text, options);
    } catch (const Failure& failure) {
      if (!editor.interactive() || !is_refusal(failure)) throw;
      warn("{} That message is left out; /undo or /clear makes room.", failure.what());
    }
  }
}

}  // namespace spillway
