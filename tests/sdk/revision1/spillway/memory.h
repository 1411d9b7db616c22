/* The memory of the host tier. The host fills it from the storage slot and then registers it with
 * the device kernel set. Any thread may call these, also at the same time. */
#ifndef SPILLWAY_MEMORY_H
#define SPILLWAY_MEMORY_H

#include "spillway/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SPW_MEMORY_INTERFACE "spw.memory/1"

typedef struct spw_memory {
  uint32_t size;
  /* The RAM that an allocation of `bytes` takes: a multiple of 4096, all of it usable. */
  uint64_t (*footprint)(void* self, uint64_t bytes);
  /* Aligned to 4096. Quick: pages appear when first written, so that readers fault them in side
   * by side. The caller frees it before the instance is destroyed. */
  spw_status (*allocate)(void* self, uint64_t bytes, void** address, spw_error* error);
  /* `bytes` is what was asked of `allocate`. */
  void (*free)(void* self, void* address, uint64_t bytes);
} spw_memory;

#ifdef __cplusplus
}
#endif
#endif
