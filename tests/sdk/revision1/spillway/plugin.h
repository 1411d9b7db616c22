/* What every plugin provides, and what the host provides to it.
 *
 * Rules for all interfaces:
 * - A struct that starts with `size` only ever grows at its end. Set `size` to its sizeof.
 * - Nothing but C crosses the boundary: no exception, and no memory that the other side frees.
 * - Pointer arguments are borrowed for the call unless a comment says otherwise.
 * - A plugin keeps no global state, never aborts and never prints.
 */
#ifndef SPILLWAY_PLUGIN_H
#define SPILLWAY_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPW_PLUGIN_REVISION 1
#define SPW_EXPORT __attribute__((visibility("default")))

typedef int32_t spw_status;
enum {
  SPW_OK = 0,
  SPW_BAD_INPUT = 1,   /* a file or an option of the user's is wrong */
  SPW_UNSUPPORTED = 2, /* a valid request that this plugin or machine cannot serve */
  SPW_NO_MEMORY = 3,
  SPW_FAILED = 4
};

/* Owned by the caller. A function that does not return SPW_OK writes a sentence for the user. */
typedef struct spw_error {
  char message[512];
} spw_error;

enum { SPW_LOG_DEBUG = 0, SPW_LOG_INFO = 1, SPW_LOG_WARNING = 2 };

enum { SPW_MEMORY_HOST = 0, SPW_MEMORY_DEVICE = 1, SPW_MEMORY_IO = 2 };

/* Outlives every instance. Any thread may call any of these, with `context` first. */
typedef struct spw_host {
  uint32_t size;
  /* The cores that the process may really use, after affinity, SMT and the cgroup's quota. */
  uint32_t cores;
  void* context;
  void (*log)(void* context, int32_t level, const char* message);
  /* A monotonic clock. */
  uint64_t (*now_ns)(void* context);
  /* Adds a span on the clock above to the timeline. NULL when no timeline is being written. */
  void (*trace)(void* context, const char* track, const char* name, uint64_t start_ns,
                uint64_t end_ns);
  /* Makes SPW_MEMORY_HOST or SPW_MEMORY_IO pages reachable from the device, which sees them at
   * `*device_address`. The memory stays the caller's, who unregisters it before unmapping it. */
  spw_status (*register_memory)(void* context, void* address, uint64_t bytes, int32_t memory,
                                void** device_address, spw_error* error);
  void (*unregister_memory)(void* context, void* address);
} spw_host;

enum {
  SPW_OPTION_FLAG = 0,    /* true or false, in `integer` */
  SPW_OPTION_INTEGER = 1, /* not negative, in `integer` */
  SPW_OPTION_SIZE = 2,    /* bytes, written like 200KiB or 7GB, in `integer` */
  SPW_OPTION_REAL = 3,    /* finite, in `real` */
  SPW_OPTION_TEXT = 4,    /* in `text` */
  SPW_OPTION_PATH = 5,    /* in `text`, resolved against the pipeline file; "" when unset */
  SPW_OPTION_PATHS = 6    /* a list of such paths, in `text`, each followed by a line feed */
};

typedef struct spw_option {
  const char* name;
  int32_t type;
  const char* default_value; /* as it would be written in YAML */
  const char* help;
} spw_option;

typedef struct spw_option_value {
  const char* name;
  int64_t integer;
  double real;
  const char* text;
} spw_option_value;

/* This struct and all it points to stay valid until the library is unloaded. */
typedef struct spw_plugin {
  uint32_t size;
  uint32_t revision; /* SPW_PLUGIN_REVISION */
  const char* name;
  const char* summary;
  const spw_option* options;
  size_t option_count;
  /* Any thread, no instance. Cheap. Says why, when the plugin cannot run on this machine. */
  spw_status (*probe)(const spw_host* host, spw_error* error);
  /* Any thread. `values` has one validated entry for each declared option, in their order. */
  spw_status (*create)(const spw_host* host, const spw_option_value* values, size_t value_count,
                       void** self, spw_error* error);
  /* Any thread, with no other call on `self` running. Ends outstanding work and frees it all. */
  void (*destroy)(void* self);
  /* Any thread. The table for a name and revision such as "spw.storage/1", or NULL. */
  const void* (*find_interface)(const char* id);
} spw_plugin;

/* The one symbol that a plugin exports. */
SPW_EXPORT const spw_plugin* spw_plugin_entry(void);

#ifdef __cplusplus
}
#endif
#endif
