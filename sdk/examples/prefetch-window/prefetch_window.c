/* A prefetch policy that stays a fixed number of tiles ahead, with rings to match. */
#include <spillway/prefetch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct window {
  size_t tiles;
} window;

static spw_status lay_out(void* self, const spw_prefetch_view* view, spw_layout_advice* advice,
                          spw_error* error) {
  (void)error;
  uint64_t largest = 0;
  for (size_t i = 0; i < view->tile_count; ++i) {
    if (view->tiles[i].bytes > largest) largest = view->tiles[i].bytes;
  }
  /* A read is widened to whole pages at both ends. */
  advice->device_ring = advice->host_ring = ((window*)self)->tiles * (largest + 2 * 4096);
  return SPW_OK;
}

static void fetch(void* self, const spw_prefetch_view* view, const spw_queues* queues,
                  spw_fetch_advice* advice) {
  (void)view;
  const size_t tiles = ((window*)self)->tiles;
  if (tiles < queues->coming_count) advice->copy = tiles;
  if (2 * tiles < queues->coming_count) advice->read = 2 * tiles;
}

static const void* find_interface(const char* id) {
  static const spw_prefetch table = {sizeof table, lay_out, fetch};
  return strcmp(id, SPW_PREFETCH_INTERFACE) == 0 ? &table : NULL;
}

static spw_status probe(const spw_host* host, spw_error* error) {
  (void)host, (void)error;
  return SPW_OK;
}

static spw_status create(const spw_host* host, const spw_option_value* values, size_t count,
                         void** self, spw_error* error) {
  (void)host, (void)count;
  if (values[0].integer < 1 || values[0].integer > 4096) {
    snprintf(error->message, sizeof error->message, "tiles must be from 1 to 4096.");
    return SPW_BAD_INPUT;
  }
  window* made = malloc(sizeof *made);
  if (made == NULL) {
    snprintf(error->message, sizeof error->message, "out of memory");
    return SPW_NO_MEMORY;
  }
  made->tiles = (size_t)values[0].integer;
  *self = made;
  return SPW_OK;
}

const spw_plugin* spw_plugin_entry(void) {
  static const spw_option options[] = {{"tiles", SPW_OPTION_INTEGER, "4", "How far to run ahead"}};
  static const spw_plugin plugin = {.size = sizeof plugin,
                                    .revision = SPW_PLUGIN_REVISION,
                                    .name = "prefetch-window",
                                    .summary = "Stays a fixed number of tiles ahead",
                                    .options = options,
                                    .option_count = 1,
                                    .probe = probe,
                                    .create = create,
                                    .destroy = free,
                                    .find_interface = find_interface};
  return &plugin;
}
