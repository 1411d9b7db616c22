#include "spillway/spillway.h"

#include <algorithm>

#include "arguments.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "constraint/compiler.hpp"
#include "engine/engine.hpp"
#include "hub/locator.hpp"
#include "output_list.hpp"
#include "text/require_utf8.hpp"

using namespace spillway;
using namespace spillway::api;

struct spw_engine {
  explicit spw_engine(const spw_engine_options& options)
      : opening(&options),
        engine(pipeline_from(options), {.progress = std::bind_front(&spw_engine::report, this)},
               hub_locator(std::bind_front(&spw_engine::report, this))),
        generator(engine),
        compiler(engine.tokenizer()) {
    const std::string replacement = options.chat_template != nullptr ? options.chat_template : "";
    require_utf8(replacement, "chat_template");
    try {
      chat_template.emplace(engine.tokenizer(), replacement);
    } catch (const Failure& failure) {
      // Plain prompts need no template, so only the caller's own is worth stopping for.
      if (!replacement.empty()) throw;
      why_no_template = failure.what();
    }
    engine.load();
    opening = nullptr;
  }

  void report(std::string_view what, uint64_t done, uint64_t total) const {
    if (opening == nullptr || opening->progress == nullptr) return;
    if (opening->progress(opening->progress_context, std::string(what).c_str(), done, total) != 0) {
      fail("{} was abandoned by the progress function.", what);
    }
  }

  ChatPrompt prompt_for(const spw_chat* chat) const {
    const spw_chat given = current(chat);
    if (!chat_template) refuse("{}", why_no_template);
    return chat_template->apply_to_texts(
        messages_from(given), {.thinking = thinking_from(given), .context = engine.context()});
  }

  const spw_engine_options* opening;  // null once spw_open has returned
  Engine engine;
  Generator generator;
  ConstraintCompiler compiler;
  std::optional<ChatTemplate> chat_template;
  std::string why_no_template;
  OutputList outputs;
};

struct spw_constraint {
  const spw_engine* engine;
  std::shared_ptr<const Constraint> compiled;
};

namespace {

constexpr uint64_t most_text_bytes = 64 * MiB;

template <class Body>
spw_status guarded(spw_error* error, const Body& body) {
  spw_error unwanted;
  return spw::guard(error != nullptr ? error : &unwanted, body);
}

void write_tokens(const std::vector<Token>& all, int32_t* tokens, size_t capacity, size_t* count) {
  const std::span room = array_of(tokens, capacity, "tokens");
  required(count, "count") = all.size();
  std::copy_n(all.begin(), std::min(all.size(), room.size()), room.begin());
}

}  // namespace

const char* spw_version() { return SPILLWAY_VERSION; }

void spw_set_log_level(int32_t level) { set_log_level(level); }

spw_status spw_open(const spw_engine_options* options, spw_engine** engine, spw_error* error) {
  return guarded(error, [&] {
    required(engine, "engine") = nullptr;
    *engine = new spw_engine(current(options));
  });
}

void spw_close(spw_engine* engine) { delete engine; }

const char* spw_model_name(const spw_engine* engine) { return engine->engine.name().c_str(); }

uint64_t spw_context_tokens(const spw_engine* engine) { return engine->engine.context(); }

int32_t spw_has_chat_template(const spw_engine* engine) {
  // One that cannot be read counts, so that applying it says why.
  return engine->chat_template || ChatTemplate::exists(engine->engine.tokenizer()) ? 1 : 0;
}

spw_status spw_tokenize(const spw_engine* engine, const char* text, size_t text_bytes,
                        uint32_t flags, int32_t* tokens, size_t capacity, size_t* count,
                        spw_error* error) {
  return guarded(error, [&] {
    if (flags > (SPW_TOKENIZE_NO_BOS | SPW_TOKENIZE_SPECIAL)) {
      refuse("flags {:#x} has a bit that is none of SPW_TOKENIZE_*.", flags);
    }
    if (text_bytes > most_text_bytes) {
      refuse("the text has {} bytes, and the limit is {}.", text_bytes,
             binary_size(most_text_bytes));
    }
    const std::span bytes = array_of(text, text_bytes, "text");
    require_utf8({bytes.data(), bytes.size()}, "the text");
    const EncodeOptions options{.add_bos = (flags & SPW_TOKENIZE_NO_BOS) == 0,
                                .parse_special = (flags & SPW_TOKENIZE_SPECIAL) != 0};
    const Tokenizer& tokenizer = required(engine, "engine").engine.tokenizer();
    write_tokens(tokenizer.encode({bytes.data(), bytes.size()}, options), tokens, capacity, count);
  });
}

const char* spw_token_text(const spw_engine* engine, int32_t token, size_t* bytes) {
  const std::string_view piece = token >= 0 ? engine->engine.tokenizer().piece(token) : "";
  *bytes = piece.size();
  return piece.empty() ? "" : piece.data();
}

spw_status spw_apply_chat_template(const spw_engine* engine, const spw_chat* chat, int32_t* tokens,
                                   size_t capacity, size_t* count, spw_error* error) {
  return guarded(error, [&] {
    write_tokens(required(engine, "engine").prompt_for(chat).tokens, tokens, capacity, count);
  });
}

spw_status spw_compile_constraint(const spw_engine* engine, const spw_constraint_options* options,
                                  spw_constraint** constraint, spw_error* error) {
  return guarded(error, [&] {
    required(constraint, "constraint") = nullptr;
    const spw_engine& self = required(engine, "engine");
    const spw_constraint_options given = current(options);
    const AnswerForm form = form_from(given);
    if (given.chat == nullptr) {
      *constraint = new spw_constraint{engine, self.compiler.compile(form)};
      return;
    }
    ChatPrompt prompt = self.prompt_for(given.chat);
    prompt.reply.starts_with_space = false;  // no parser would take it off the text
    *constraint = new spw_constraint{engine, self.compiler.compile({form}, prompt)};
  });
}

void spw_free_constraint(spw_constraint* constraint) { delete constraint; }

spw_status spw_default_sampling(const spw_engine* engine, spw_request* request, spw_error* error) {
  return guarded(error, [&] {
    write_sampling(required(engine, "engine").engine.sampling_defaults(),
                   required(request, "request"));
  });
}

spw_status spw_submit(spw_engine* engine, const spw_request* request, uint64_t* id,
                      spw_error* error) {
  return guarded(error, [&] {
    spw_engine& self = required(engine, "engine");
    const spw_request given = current(request);
    Request made = request_from(given, self.engine.sampling_defaults());
    if (given.constraint != nullptr) {
      if (given.constraint->engine != engine) refuse("the constraint is another engine's.");
      made.constraint = given.constraint->compiled;
    }
    const RequestId queued = self.generator.submit(std::move(made));
    if (id != nullptr) *id = queued;
  });
}

spw_status spw_cancel(spw_engine* engine, uint64_t id, spw_error* error) {
  return guarded(error, [&] { required(engine, "engine").generator.cancel(id); });
}

size_t spw_pending(spw_engine* engine) {
  return engine->generator.running() + engine->generator.waiting();
}

spw_status spw_step(spw_engine* engine, const spw_output** outputs, spw_error* error) {
  return guarded(error, [&] {
    required(outputs, "outputs") = nullptr;
    spw_engine& self = required(engine, "engine");
    *outputs = self.outputs.replace(self.generator.step());
  });
}
