#include "chat/chat.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "chat/conversation.hpp"
#include "chat/line_editor.hpp"
#include "engine/engine.hpp"
#include "host/error.hpp"
#include "host/log.hpp"
#include "spillway/posix.hpp"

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
void catch_one_interrupt() {
  interrupted = false;
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND;
  sigaction(SIGINT, &action, nullptr);
}

// A model must not be able to send the terminal commands.
void show_text(std::FILE* stream, std::string text) {
  if (isatty(fileno(stream)) != 0) {
    std::erase_if(text, [](uint8_t byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  }
  std::fwrite(text.data(), 1, text.size(), stream);
  if (std::fflush(stream) != 0 && errno != EINTR)
    fail("cannot write the answer: {}.", spw::error_text());
}

void show_aside(const std::string& text) {
  const bool dims = isatty(STDERR_FILENO) != 0;
  if (dims) std::fputs("\x1b[2m", stderr);
  show_text(stderr, text);
  if (dims) std::fputs("\x1b[0m", stderr);
}

void answer_message(Conversation& conversation, const std::string& message) {
  const uint64_t start_ns = now_ns();
  bool reasoning = false;
  const auto ending = conversation.say(message, [&](const ReplyParts& added) {
    if (!added.reasoning.empty()) {
      show_aside(added.reasoning);
      reasoning = true;
    }
    if (!added.content.empty() && std::exchange(reasoning, false)) show_aside("\n\n");
    show_text(stdout, added.content);
    return !interrupted;
  });
  show_text(stdout, "\n");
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
    if (editor.interactive()) catch_one_interrupt();
    return editor.read();
  };
  for (std::optional message = TypedMessage{options.first_message, true}; message;
       message = next_message()) {
    const std::string line = message->text.substr(0, message->text.find_last_not_of(" \t\n") + 1);
    if (line.empty()) continue;
    if (!message->pasted && (line == "/exit" || line == "/quit")) return;
    if (!message->pasted && obey_command(conversation, line)) continue;
    try {
      if (editor.interactive()) catch_one_interrupt();
      answer_message(conversation, message->text);
    } catch (const Failure& failure) {
      if (!editor.interactive() || !is_refusal(failure)) throw;
      warn("{} That message is left out; /undo or /clear makes room.", failure.what());
    }
  }
}

}  // namespace spillway
