#include "query_flags.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "common_flags.hpp"
#include "engine/engine.hpp"
#include "text/messages.hpp"

namespace spillway::cli {

namespace {

std::string read_template(const std::string& path) {
  std::string text = read_text_file(path);
  if (text.empty()) refuse("{} is empty.", path);
  if (!path.ends_with(".json")) return text;
  // As in Hugging Face's tokenizer_config.json and chat_template.json.
  text = std::string(text_at(parse_json(text, path), "chat_template"));
  if (text.empty()) refuse("{} has no string \"chat_template\". Name a Jinja file.", path);
  return text;
}

}  // namespace

void add_query_flags(Flags& flags) {
  flags.add_switch("no-special", "Take special tokens in a prompt as text, as in messages");
  flags.add("chat-template", "FILE", "A Jinja template to use instead of the model's");
  flags.add_switch("think", "Have a reasoning model think first; its template decides by default");
  flags.add_switch("no-think", "Have it answer at once");
  flags.add("reasoning-effort", "LEVEL", "How long to reason: low, medium, high or max");
  add_pipeline_flags(flags);
  add_sampling_flags(flags);
}

QueryDefaults query_defaults_from(const Flags& flags) {
  if (flags.has("special") && flags.has("no-special")) {
    refuse("give --special or --no-special, not both.");
  }
  QueryDefaults defaults{.request = request_from(flags), .parse_special = !flags.has("no-special")};
  if (flags.text("seed", "-1") != "-1") defaults.seed = defaults.request.sampling.seed;
  if (flags.has("reasoning-effort")) {
    defaults.effort = flags.text("reasoning-effort");
    defaults.thinking = thinks_at(defaults.effort, "--reasoning-effort");
  }
  if (flags.has("think") && flags.has("no-think")) refuse("give --think or --no-think, not both.");
  if (flags.has("think") || flags.has("no-think")) defaults.thinking = flags.has("think");
  if (flags.has("chat-template"))
    defaults.chat_template = read_template(flags.text("chat-template"));
  return defaults;
}

QueryDefaults with_model_defaults(QueryDefaults defaults, const Flags& flags,
                                  const Engine& engine) {
  defaults.request.sampling = sampling_from(flags, engine.sampling_defaults());
  return defaults;
}

void report_shrunk_context(const Pipeline& pipeline, const Engine& engine) {
  const uint64_t trained = engine.model().trained_context;
  if (pipeline.context || engine.context() >= trained) return;
  inform("The context is {} tokens, the most that fit in memory, of the model's {}.",
         engine.context(), trained);
}

uint64_t count_from(const Flags& flags, const std::string& name, uint64_t otherwise,
                    uint64_t lowest, uint64_t highest) {
  const uint64_t count = flags.integer(name, otherwise);
  if (count < lowest || count > highest) {
    refuse("--{} must be from {} to {}, not {}.", name, lowest, highest, count);
  }
  return count;
}

}  // namespace spillway::cli
