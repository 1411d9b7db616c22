#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/terminal_text.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "constraint/compiler.hpp"
#include "engine/engine.hpp"
#include "figures.hpp"
#include "piped_input.hpp"
#include "query_flags.hpp"
#include "terminal.hpp"
#include "text/chat_template.hpp"
#include "text/prompt_length.hpp"

namespace spillway::cli {

namespace {

// -p comes first, and then the text of -f or of a pipe.
std::string prompt_text(const Flags& flags, PipedInput piped) {
  if (!flags.has("prompt")) return text_from(flags);
  const std::string prompt = utf8_from(flags, "prompt");
  const bool has_more = flags.has("file") || piped == PipedInput::ready;
  const std::string more = has_more ? read_text_file(flags.text("file", "-")) : "";
  return prompt + (prompt.empty() || more.empty() ? "" : "\n\n") + more;
}

std::optional<AnswerForm> answer_form_from(const Flags& flags) {
  using Kind = AnswerForm::Kind;
  std::vector<AnswerForm> forms;
  if (flags.has("json-schema")) {
    forms.push_back({Kind::json_schema, read_text_file(flags.text("json-schema"))});
  }
  if (flags.has("regex")) forms.push_back({Kind::regex, utf8_from(flags, "regex")});
  if (flags.has("grammar")) forms.push_back({Kind::gbnf, read_text_file(flags.text("grammar"))});
  if (forms.size() > 1) refuse("give only one of --json-schema, --regex and --grammar.");
  return forms.empty() ? std::nullopt : std::optional(forms[0]);
}

// Gives the request its prompt and its constraint. A plain continuation needs no parser.
std::optional<ReplyParser> set_prompt(const Flags& flags, const QueryDefaults& defaults,
                                      const std::string& text,
                                      const std::optional<AnswerForm>& form, const Engine& engine,
                                      Request& request) {
  const Tokenizer& tokenizer = engine.tokenizer();
  const ConstraintCompiler compiler(tokenizer);
  screen_prompt_length(tokenizer, text, engine.context());
  if (flags.has("raw") || (!ChatTemplate::exists(tokenizer) && defaults.chat_template.empty())) {
    for (const char* name : {"system", "think", "no-think", "reasoning-effort", "chat-template"}) {
      if (flags.has(name)) refuse("--{} needs a chat template, and no --raw.", name);
    }
    request.prompt = tokenizer.encode(text, {.parse_special = flags.has("special")});
    if (form) request.constraint = compiler.compile(*form);
    return std::nullopt;
  }
  if (flags.has("special")) refuse("--special needs --raw.");
  std::vector<ChatMessage> messages;
  if (flags.has("system")) messages.push_back({"system", utf8_from(flags, "system")});
  messages.push_back({"user", text});
  const ChatTemplate chat_template(tokenizer, defaults.chat_template);
  ChatPrompt prompt = chat_template.apply_to_texts(
      messages, {.thinking = defaults.thinking, .effort = defaults.effort});
  request.constraint = compiler.compile({form}, prompt);
  request.prompt = std::move(prompt.tokens);
  stop_in_content(request, prompt.reply);
  return ReplyParser(std::move(prompt.reply));
}

// Reasoning goes to standard error, and ends its line before the answer starts.
void show_reply(const ReplyParts& added, bool last, bool& in_reasoning) {
  std::fputs(harmless_on(STDERR_FILENO, added.reasoning).c_str(), stderr);
  in_reasoning = in_reasoning || !added.reasoning.empty();
  if ((last || !added.content.empty()) && std::exchange(in_reasoning, false)) {
    std::fputs("\n\n", stderr);
  }
  print(added.content);
}

std::string as_json(const Output& whole, const std::string& reasoning,
                    const GeneratorTotals& totals, uint64_t passes, const TierBytes& bytes,
                    const ExpertTotals& experts) {
  const Ending& ending = *whole.ending;
  Json stats{{"prompt_tokens", ending.prompt_tokens},
             {"cached_tokens", ending.cached_tokens},
             {"generated_tokens", ending.generated_tokens},
             {"passes", passes},
             {"prompt_tokens_per_second", rate(totals.prompt_tokens, totals.prompt_seconds)},
             {"tokens_per_second", rate(totals.decode_tokens, totals.decode_seconds)},
             {"bytes",
              {{"device", bytes[Tier::device]},
               {"host", bytes[Tier::ram]},
               {"storage", bytes[Tier::storage]}}}};
  add_expert_figures(stats, experts);
  Json result{{"text", whole.text},
              {"tokens", whole.tokens},
              {"finish_reason", ending.reason == Ending::Reason::stop ? "stop" : "length"},
              {"logits_hash", fmt::format("{:016x}", ending.logits_hash)},
              {"stats", stats}};
  if (!reasoning.empty()) result["reasoning"] = reasoning;
  return result.dump();
}

// ntransformer's switches for what are commands here.
std::optional<int> divert(const Flags& flags) {
  Arguments arguments = flags.arguments();
  if (flags.has("chat")) {
    std::erase(arguments, "--chat");
    return chat_command(arguments);
  }
  if (!flags.has("benchmark")) return std::nullopt;
  // The prompt and the sampler make no difference to a benchmark.
  arguments = pipeline_arguments(flags);
  if (flags.has("n-tokens")) arguments.push_back("--n-tokens=" + flags.text("n-tokens"));
  if (flags.has("json")) arguments.emplace_back("--json");
  return bench_command(arguments);
}

}  // namespace

int run_command(const Arguments& arguments) {
  Flags flags("run [-m MODEL] [-p TEXT] [-f FILE] [FLAGS]",
              "Generates text. The model's chat template is applied, if it has one.\n"
              "Text from -f or from a pipe follows that of -p.");
  add_text_flags(flags);
  flags.add("system", "TEXT", "A system prompt");
  flags.add_switch("raw", "Continue the text as it is, without the chat template");
  flags.add_switch("special", "With --raw, read special tokens in the text");
  flags.add("json-schema", "FILE", "Hold the answer to this JSON Schema");
  flags.add("regex", "PATTERN", "Hold it to a regular expression");
  flags.add("grammar", "FILE", "Hold it to a grammar in GBNF");
  flags.add_switch("no-forced-tokens", "Give a pass of its own to each token that those force");
  flags.add_switch("json", "Print one object with the text, the tokens and the figures");
  flags.add_switch("chat", "The same as `spillway chat`");
  flags.add_switch("benchmark", "The same as `spillway bench`");
  add_routing_flag(flags);
  add_cache_flags(flags);
  add_query_flags(flags);
  flags.parse(arguments);
  if (const auto status = divert(flags)) return *status;

  const Pipeline pipeline = pipeline_from(flags);
  const QueryDefaults defaults = query_defaults_from(flags);
  const std::optional<AnswerForm> form = answer_form_from(flags);
  const PipedInput piped =
      flags.has("prompt") && !flags.has("file") ? find_piped_input() : PipedInput::none;
  const std::string text = prompt_text(flags, piped);
  catch_interrupts();
  Engine engine = open_engine(pipeline, runtime_options_from(flags));
  report_shrunk_context(pipeline, engine);
  Request request = with_model_defaults(defaults, flags, engine).request;
  const bool json = request.hash_logits = flags.has("json");
  request.guess_forced_tokens = !flags.has("no-forced-tokens");
  std::optional<ReplyParser> parser = set_prompt(flags, defaults, text, form, engine, request);
  Generator generator(engine);
  generator.submit(std::move(request));

  Output whole;
  std::string reasoning;
  bool in_reasoning = false;
  uint64_t passes = 0;
  TierBytes bytes;
  // The roads' figures are those of decoding, so the totals start again after the prompt.
  const auto count_passes = [&] {
    passes += engine.totals().passes;
    bytes += engine.totals().bytes;
  };
  while (!whole.ending) {
    check_interrupt();
    for (Output& output : generator.step()) {
      const bool last = output.ending.has_value();
      const ReplyParts added =
          parser ? parser->push(output.marked_text, last) : ReplyParts{.content = output.text};
      if (!json) show_reply(added, last, in_reasoning);
      whole.text += added.content;
      reasoning += added.reasoning;
      whole.tokens.insert(whole.tokens.end(), output.tokens.begin(), output.tokens.end());
      whole.ending = std::move(output.ending);
    }
    if (generator.totals().decode_passes == 0) {
      count_passes();
      engine.totals() = {};
    }
  }
  count_passes();

  if (!json && !whole.text.empty() && !whole.text.ends_with('\n')) print("\n");
  if (whole.ending->reason == Ending::Reason::error) fail("{}", whole.ending->error);
  if (piped == PipedInput::idle) refuse_late_input();
  if (whole.ending->reason == Ending::Reason::length &&
      whole.ending->generated_tokens < defaults.request.most_tokens) {
    warn("the answer was cut off by the end of the context, at {} tokens. Raise -c.",
         engine.context());
  } else if (whole.ending->reason == Ending::Reason::length && form) {
    warn("the answer was cut off by -n, so it may not have the form that was asked for.");
  }
  if (json)
    print(as_json(whole, reasoning, generator.totals(), passes, bytes, engine.totals().experts) +
          "\n");
  inform("{}", closing_line(generator.totals(), engine));
  return 0;
}

}  // namespace spillway::cli
