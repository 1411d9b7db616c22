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
  add_cache_flags(flags);
  add_query_flags(flags);
  flags.parse(arguments);

  const QueryDefaults defaults = query_defaults_from(flags);
  const TerminalChatOptions options{.system_prompt = utf8_from(flags, "system"),
                                    .first_message = utf8_from(flags, "prompt"),
                                    .history_file = flags.path("history"),
                                    .print = print};
  const Pipeline pipeline = pipeline_from(flags);
  Engine engine = open_engine(pipeline, runtime_options_from(flags));
  report_shrunk_context(pipeline, engine);
  hold_chat(engine, with_model_defaults(defaults, flags, engine), options);
  return 0;
}

}  // namespace spillway::cli
