/* The engine, for a program to embed. Link with libspillway.
 *
 * - A struct that starts with `size` only ever grows at its end. In one that you pass, set `size`
 * to its sizeof and the fields that you do not use to zero, which always means the default. In one
 *   that you get, read only the fields within `size`. Other structs never change.
 * - Later releases may add statuses and endings. Any status but SPW_OK is a failure.
 * - Nothing but C crosses the boundary: no exception, and no memory that the other side frees.
 * - Pointer arguments are borrowed for the call unless a comment says otherwise.
 * - `error` may be NULL, and so may an array of length 0. A function that returns a status refuses
 *   other NULL arguments, and the rest must not be given one, unless a comment says otherwise.
 * - Text is UTF-8. A prompt, message, template or stop string that is not is refused.
 * - Any thread may call a function that takes a const engine, at any time before spw_close. The
 *   other calls on one engine may come from any thread too, but must not overlap each other.
 *   Different engines need no care for each other.
 */
#ifndef SPILLWAY_SPILLWAY_H
#define SPILLWAY_SPILLWAY_H

#include "spillway/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct spw_engine spw_engine;

/* Any thread. Such as "0.1.0". */
SPW_EXPORT const char* spw_version(void);

/* Any thread; for the whole process. Messages go to standard error, unless they are below this
 * SPW_LOG_* level, at first SPW_LOG_INFO. */
SPW_EXPORT void spw_set_log_level(int32_t level);

typedef struct spw_engine_options {
  uint32_t size;
  /* A GGUF file, a folder, or hf:owner/repo[:quant]. NULL leaves it to the pipeline. */
  const char* model;
  const char* pipeline_file; /* YAML, as --config takes it; may be NULL */
  /* Each is KEY=VALUE, as the command line's --set takes it. They beat the file. */
  const char* const* overrides;
  size_t override_count;
  /* Jinja source to use instead of the model's template. */
  const char* chat_template;
  /* Called only within spw_open and on its thread, during slow work. `what`, such as "loading", is
   * borrowed for the call. `total` is 0 while it is unknown. Anything but 0 abandons the work. */
  int32_t (*progress)(void* context, const char* what, uint64_t done, uint64_t total);
  void* progress_context;
} spw_engine_options;

/* Any thread. Brings every weight to its place. On failure `*engine` is NULL. */
SPW_EXPORT spw_status spw_open(const spw_engine_options* options, spw_engine** engine,
                               spw_error* error);
/* With no other call on the engine running. Drops its requests and frees it all. Ignores NULL. */
SPW_EXPORT void spw_close(spw_engine* engine);

/* Valid until spw_close. */
SPW_EXPORT const char* spw_model_name(const spw_engine* engine);
/* The most tokens in one sequence, prompt included. */
SPW_EXPORT uint64_t spw_context_tokens(const spw_engine* engine);
SPW_EXPORT int32_t spw_has_chat_template(const spw_engine* engine);

enum {
  SPW_TOKENIZE_NO_BOS = 1, /* leave out the token that begins a text */
  SPW_TOKENIZE_SPECIAL = 2 /* "<|im_end|>" becomes that token: never for a user's text */
};

/* Writes at most `capacity` tokens, and sets `*count` to how many there are in all, which may be
 * more. The text may have up to 64 MiB. */
SPW_EXPORT spw_status spw_tokenize(const spw_engine* engine, const char* text, size_t text_bytes,
                                   uint32_t flags, int32_t* tokens, size_t capacity, size_t* count,
                                   spw_error* error);

/* The `*bytes` bytes that a token adds to a text, which may be part of a character. They are not
 * terminated, and valid until spw_close. A control token or an unknown one has none. */
SPW_EXPORT const char* spw_token_text(const spw_engine* engine, int32_t token, size_t* bytes);

/* What else a message may come to need will be an array in spw_chat. */
typedef struct spw_message {
  const char* role; /* "system", "user" or "assistant" */
  const char* content;
} spw_message;

enum { SPW_THINKING_DEFAULT = 0, SPW_THINKING_ON = 1, SPW_THINKING_OFF = 2 };

typedef struct spw_chat {
  uint32_t size;
  int32_t thinking; /* whether a reasoning model thinks before it answers */
  const spw_message* messages;
  size_t message_count;
} spw_chat;

/* The prompt for the assistant's next turn, written as spw_tokenize does. Control tokens come only
 * from the template, never from the messages. There may be 65,536 of them, with 8 MiB in all. A
 * prompt that is too long for the context is refused here, or else by spw_submit. */
SPW_EXPORT spw_status spw_apply_chat_template(const spw_engine* engine, const spw_chat* chat,
                                              int32_t* tokens, size_t capacity, size_t* count,
                                              spw_error* error);

typedef struct spw_constraint spw_constraint;

enum {
  SPW_CONSTRAINT_JSON_OBJECT = 0, /* any object; it has no `source` */
  SPW_CONSTRAINT_JSON_SCHEMA = 1,
  SPW_CONSTRAINT_REGEX = 2,
  SPW_CONSTRAINT_GBNF = 3
};

typedef struct spw_constraint_options {
  uint32_t size;
  int32_t kind;
  const char* source; /* up to 8 MiB */
  /* The chat that the prompt was made from, so that the model's reasoning stays free. With NULL the
   * constraint starts at the first token. */
  const spw_chat* chat;
} spw_constraint_options;

/* What an answer must match. It serves any number of this engine's requests. A schema keyword that
 * cannot be enforced is refused by name. On failure `*constraint` is NULL. */
SPW_EXPORT spw_status spw_compile_constraint(const spw_engine* engine,
                                             const spw_constraint_options* options,
                                             spw_constraint** constraint, spw_error* error);
/* Any thread, before spw_close. The requests that were submitted with it go on. Ignores NULL. */
SPW_EXPORT void spw_free_constraint(spw_constraint* constraint);

#define SPW_SEED_RANDOM UINT64_MAX /* -1: each request draws its own */

/* A field that is zero has no effect: such a request is greedy, and runs to the end of the turn or
 * of the context. Tokens that the model's file suppresses are never sampled. */
typedef struct spw_request {
  uint32_t size;
  int32_t ignore_eos; /* go on past the end of the turn */
  const int32_t* prompt;
  size_t prompt_tokens;
  uint64_t max_tokens;
  const char* const* stops; /* the text ends before any of these */
  size_t stop_count;
  float temperature;
  int32_t top_k;
  float top_p;
  float min_p;
  float repeat_penalty; /* over the last 64 tokens, or as many as the model's file says */
  float presence_penalty;
  float frequency_penalty;
  uint64_t seed; /* the same seed gives the same samples, and 0 is a seed like any other */
  const spw_constraint* constraint;
} spw_request;

/* Sets the fields from `temperature` to `seed` to what the command line samples with: the model's
 * own settings where its file has any, and SPW_SEED_RANDOM. Set `size` first, and then change what
 * you like. */
SPW_EXPORT spw_status spw_default_sampling(const spw_engine* engine, spw_request* request,
                                           spw_error* error);

/* Queues a copy of the request, which joins the next pass that has room. `id` may be NULL, and
 * gets a number that the engine gives to no other request. */
SPW_EXPORT spw_status spw_submit(spw_engine* engine, const spw_request* request, uint64_t* id,
                                 spw_error* error);
/* It gives no more output, and what it has computed is kept for reuse. Ignores an ended request. */
SPW_EXPORT spw_status spw_cancel(spw_engine* engine, uint64_t id, spw_error* error);
/* How many requests have not ended. */
SPW_EXPORT size_t spw_pending(spw_engine* engine);

enum {
  SPW_ENDING_NONE = 0,
  SPW_ENDING_STOP = 1,   /* the end of the turn, or a stop string */
  SPW_ENDING_LENGTH = 2, /* `max_tokens`, or the end of the context */
  SPW_ENDING_ERROR = 3
};

/* What one pass added to one request. */
typedef struct spw_output {
  uint32_t size;
  int32_t ending;
  const struct spw_output* next; /* that of another request, or NULL */
  uint64_t request;
  const int32_t* tokens;
  size_t token_count;
  const char* text; /* terminated; whole characters, and no part of a stop string */
  size_t text_bytes;
  /* The rest is set in a request's last output. */
  const char* error; /* "" unless it ended with SPW_ENDING_ERROR */
  uint64_t prompt_tokens;
  uint64_t cached_tokens; /* of the prompt, which were not computed again */
  uint64_t generated_tokens;
} spw_output;

/* Runs one pass, which the requests share. `*outputs` is a list, NULL if the pass gave none, that
 * is valid until the next spw_step or spw_close. If the pass fails, its requests end with
 * SPW_ENDING_ERROR, the call returns SPW_OK and the engine stays usable. If the call itself fails,
 * for want of memory, cancel the requests. With none pending it does nothing. */
SPW_EXPORT spw_status spw_step(spw_engine* engine, const spw_output** outputs, spw_error* error);

#ifdef __cplusplus
}
#endif
#endif
