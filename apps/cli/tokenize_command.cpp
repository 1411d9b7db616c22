#include <fmt/ranges.h>

#include "commands.hpp"
#include "common_flags.hpp"
#include "hub/locator.hpp"
#include "terminal.hpp"
#include "text/tokenizer.hpp"

namespace spillway::cli {

int tokenize_command(const Arguments& arguments) {
  Flags flags("tokenize [-m MODEL] [-p TEXT | -f FILE] [FLAGS]",
              "Prints the ids of a text's tokens as one JSON array.");
  add_text_flags(flags);
  flags.add_switch("no-bos", "Leave out the token that begins a text");
  flags.add_switch("special", "Read special tokens in the text");
  add_pipeline_flags(flags);
  flags.parse(arguments);

  const Pipeline pipeline = pipeline_from(flags);
  const std::string text = text_from(flags);
  const Tokenizer tokenizer =
      load_tokenizer(pipeline, hub_locator(runtime_options_from(flags).progress, true));
  const auto tokens = tokenizer.encode(
      text, {.add_bos = !flags.has("no-bos"), .parse_special = flags.has("special")});
  print(fmt::format("[{}]\n", fmt::join(tokens, ", ")));
  return 0;
}

}  // namespace spillway::cli
