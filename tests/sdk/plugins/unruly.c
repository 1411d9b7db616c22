/* Offers memory and every policy, and does each as its `mode` says: at random but within the rules,
 * against the rules, or not at all. */
#include <math.h>
#include <spillway/draft.h>
#include <spillway/experts.h>
#include <spillway/memory.h>
#include <spillway/prefetch.h>
#include <spillway/skip.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct unruly {
  const spw_host* host;
  int invalid;
  int failing;
  int resizing; /* it takes the host's advice for a struct of its own size */
  int shuffled; /* its orders are valid, even if the rest is not */
  uint64_t state;
  unsigned long calls;
} unruly;

static uint64_t below(unruly* self, uint64_t limit) {
  self->state = self->state * 6364136223846793005U + 1442695040888963407U;
  return (self->state >> 16U) % limit;
}

static spw_status outcome(unruly* self, spw_error* error) {
  ++self->calls;
  if (!self->failing) return SPW_OK;
  /* A message that fills its buffer, with no end. */
  memset(error->message, '!', sizeof error->message);
  return SPW_FAILED;
}

static spw_status lay_out(void* instance, const spw_prefetch_view* view, spw_layout_advice* advice,
                          spw_error* error) {
  unruly* self = instance;
  for (size_t i = view->tile_count; i > 1; --i) {
    const size_t other = below(self, i);
    const uint32_t last = advice->keep_order[i - 1];
    advice->keep_order[i - 1] = advice->keep_order[other];
    advice->keep_order[other] = last;
  }
  advice->device_ring = self->invalid ? UINT64_MAX : below(self, view->device_bytes + 1);
  advice->host_ring = self->invalid ? 1 : below(self, 1U << 20U);
  if (!self->shuffled) advice->keep_order[0] = below(self, 2) ? UINT32_MAX : advice->keep_order[1];
  if (self->resizing) advice->size = sizeof *advice;
  return outcome(self, error);
}

static void fetch(void* instance, const spw_prefetch_view* view, const spw_queues* queues,
                  spw_fetch_advice* advice) {
  (void)view;
  unruly* self = instance;
  ++self->calls;
  advice->read = self->invalid ? 0 : below(self, queues->coming_count + 1);
  advice->copy = self->invalid ? SIZE_MAX : below(self, queues->coming_count + 1);
}

/* The first release's headers have none of these fields. */
#ifndef FIRST_RELEASE
static void advise_drive(unruly* self, const spw_routing* routing, spw_expert_advice* advice) {
  if (advice->size < sizeof *advice) return;
  for (size_t i = 0; i < routing->expert_count; ++i) advice->host_worth[i] = below(self, 4) << 62U;
  const size_t later = routing->first + routing->count;
  const size_t room = later < routing->expert_count ? routing->guess_count : 0;
  for (size_t i = 0; i < room; ++i) {
    advice->read[i] = self->invalid ? below(self, 2 * routing->expert_count) - 4
                                    : later + below(self, routing->expert_count - later);
  }
  advice->read_count = self->invalid ? SIZE_MAX : below(self, room + 1);
}
#endif

static void advise(void* instance, const spw_routing* routing, spw_expert_advice* advice) {
  unruly* self = instance;
  ++self->calls;
  const size_t room = routing->count + routing->next_count;
  for (size_t i = 0; i < routing->expert_count; ++i) advice->worth[i] = below(self, 4) << 62U;
  for (size_t i = 0; i < room; ++i) {
    advice->fetch[i] =
        self->invalid ? below(self, 3 * room) - room : routing->first + below(self, room);
  }
  advice->fetch_count = self->invalid ? SIZE_MAX : below(self, room + 1);
  advice->certain_count = self->invalid ? SIZE_MAX : below(self, advice->fetch_count + 1);
#ifndef FIRST_RELEASE
  advise_drive(self, routing, advice);
#endif
  if (self->resizing) advice->size = sizeof *advice;
}

static spw_status propose(void* instance, const int32_t* history, size_t length, spw_guess* guesses,
                          size_t capacity, size_t* count, spw_error* error) {
  unruly* self = instance;
  for (int32_t i = 0; i < (int32_t)capacity; ++i) {
    const spw_guess valid = {history[below(self, length)], (int32_t)below(self, i + 1) - 1, 0.9F};
    const spw_guess choices[] = {valid,
                                 {-1, -1, 1},
                                 {INT32_MAX, -1, 1},
                                 {valid.token, i, 1},
                                 {valid.token, INT32_MIN, 1},
                                 {valid.token, -1, NAN},
                                 {valid.token, -1, INFINITY},
                                 {valid.token, -1, -1}};
    guesses[i] = choices[self->invalid ? below(self, sizeof choices / sizeof valid) : 0];
  }
  *count = self->invalid ? capacity + 1000 : capacity;
  return outcome(self, error);
}

static spw_status choose(void* instance, const spw_skip_view* view, spw_skip_advice* advice,
                         spw_error* error) {
  unruly* self = instance;
  for (size_t i = 0; i < view->block_count; ++i) advice->skipped[i] = below(self, 2);
  advice->measured = self->invalid;
  if (self->resizing) advice->size = sizeof *advice;
  return outcome(self, error);
}

static uint64_t footprint(void* instance, uint64_t bytes) {
  return ((unruly*)instance)->invalid ? bytes : (bytes + 4095) / 4096 * 4096;
}

static spw_status allocate(void* instance, uint64_t bytes, void** address, spw_error* error) {
  *address = bytes < 1U << 30U ? aligned_alloc(4096, (bytes + 4095) / 4096 * 4096) : NULL;
  if (*address != NULL) return SPW_OK;
  (void)instance;
  snprintf(error->message, sizeof error->message, "out of memory");
  return SPW_NO_MEMORY;
}

static void release(void* instance, void* address, uint64_t bytes) {
  (void)instance, (void)bytes;
  free(address);
}

static const void* find_interface(const char* id) {
  static const spw_prefetch prefetch = {sizeof prefetch, lay_out, fetch};
  static const spw_experts experts = {sizeof experts, advise};
  static const spw_draft draft = {sizeof draft, propose};
  static const spw_skip skip = {sizeof skip, choose};
#ifdef HOLLOW
  static const spw_memory memory = {sizeof memory, footprint, allocate, NULL};
  (void)release;
#else
  static const spw_memory memory = {sizeof memory, footprint, allocate, release};
#endif
  if (strcmp(id, SPW_PREFETCH_INTERFACE) == 0) return &prefetch;
  if (strcmp(id, SPW_EXPERTS_INTERFACE) == 0) return &experts;
  if (strcmp(id, SPW_DRAFT_INTERFACE) == 0) return &draft;
  if (strcmp(id, SPW_SKIP_INTERFACE) == 0) return &skip;
  return strcmp(id, SPW_MEMORY_INTERFACE) == 0 ? &memory : NULL;
}

static spw_status probe(const spw_host* host, spw_error* error) {
  (void)host, (void)error;
  return SPW_OK;
}

static spw_status create(const spw_host* host, const spw_option_value* values, size_t count,
                         void** instance, spw_error* error) {
  (void)count, (void)error;
  unruly* self = malloc(sizeof *self);
  if (self == NULL) return SPW_NO_MEMORY;
  const char* mode = values[0].text;
  *self = (unruly){.host = host,
                   .invalid = strcmp(mode, "invalid") == 0 || strcmp(mode, "extreme") == 0,
                   .failing = strcmp(mode, "failing") == 0,
                   .resizing = strcmp(mode, "resizing") == 0,
                   .shuffled = strcmp(mode, "invalid") != 0,
                   .state = (uint64_t)values[1].integer};
  *instance = self;
  return SPW_OK;
}

static void destroy(void* instance) {
  unruly* self = instance;
  char message[64];
  snprintf(message, sizeof message, "unruly advised %lu times", self->calls);
  self->host->log(self->host->context, SPW_LOG_INFO, message);
  free(self);
}

#ifndef REVISION
#define REVISION SPW_PLUGIN_REVISION
#endif

const spw_plugin* spw_plugin_entry(void) {
  static const spw_option options[] = {
      {"mode", SPW_OPTION_TEXT, "random", "random, extreme, invalid, resizing or failing"},
      {"seed", SPW_OPTION_INTEGER, "1", "Of its random numbers"}};
  static const spw_plugin plugin = {
      sizeof plugin, REVISION, "unruly", "Gives bad advice", options, 2,
      probe,         create,   destroy,  find_interface};
  return &plugin;
}
