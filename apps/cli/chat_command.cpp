#include "chat/chat.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "engine/engine.hpp"
#include "query_flags.hpp"
#include "terminal.hpp"

namespace spillway::cli {

int chat_command(const Arguments& arguments) {
  Flags flags("chat [-m MODEL] [--system TEXT] [FLAGS]",
              "Holds a conversation. There, /help lists the commands and keys.");
  flags.add("system", "TEXT", "A system prompt");
  flags.add("prompt,p", "TEXT", "The first message");
  flags.add("history", "FILE", "Keep what is typed in this file, for the next run's Up key");
  add_query_flags(flags);
  flags.parse(arguments);

  const QueryDefaults defaults = query_defaults_from(flags);
  Engine engine(pipeline_from(flags), runtime_options_from(flags));
  hold_chat(engine, defaults,
            {.system_prompt = flags.text("system"),
             .first_message = flags.text("prompt"),
             .history_file = flags.path("history"),
             .print = print});
  return 0;
}

}  // namespace spillway::cli
