/* Usage: embed MODEL PROMPT [KEY=VALUE...]
 * Streams a model's greedy answer, of up to 200 tokens. */
#include <spillway/spillway.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static spw_error error;

static void check(spw_status status) {
  if (status == SPW_OK) return;
  fprintf(stderr, "embed: %s\n", error.message);
  exit(EXIT_FAILURE);
}

/* Returns how many tokens the whole prompt has. */
static size_t encode(const spw_engine* engine, const char* text, int32_t* tokens, size_t capacity) {
  const spw_message message = {"user", text};
  const spw_chat chat = {.size = sizeof chat, .messages = &message, .message_count = 1};
  size_t count = 0;
  check(spw_has_chat_template(engine)
            ? spw_apply_chat_template(engine, &chat, tokens, capacity, &count, &error)
            : spw_tokenize(engine, text, strlen(text), 0, tokens, capacity, &count, &error));
  return count;
}

int main(int count, const char** words) {
  if (count < 3) {
    fputs("Usage: embed MODEL PROMPT [KEY=VALUE...]\n", stderr);
    return EXIT_FAILURE;
  }
  const spw_engine_options options = {.size = sizeof options,
                                      .model = words[1],
                                      .overrides = words + 3,
                                      .override_count = count - 3};
  spw_engine* engine = NULL;
  check(spw_open(&options, &engine, &error));

  const size_t length = encode(engine, words[2], NULL, 0);
  int32_t* prompt = calloc(length, sizeof *prompt);
  encode(engine, words[2], prompt, length);
  const spw_request request = {
      .size = sizeof request, .prompt = prompt, .prompt_tokens = length, .max_tokens = 200};
  check(spw_submit(engine, &request, NULL, &error));
  free(prompt);

  int status = EXIT_SUCCESS;
  while (spw_pending(engine) > 0) {
    const spw_output* output = NULL;
    check(spw_step(engine, &output, &error));
    for (; output != NULL; output = output->next) {
      fwrite(output->text, 1, output->text_bytes, stdout);
      fflush(stdout);
      if (output->ending == SPW_ENDING_ERROR) {
        fprintf(stderr, "embed: %s\n", output->error);
        status = EXIT_FAILURE;
      }
    }
  }
  putchar('\n');
  spw_close(engine);
  return status;
}
