/* The source of every byte of a model. Reads are asynchronous and batched.
 * Calls on one instance never overlap, but may come from different threads. */
#ifndef SPILLWAY_STORAGE_H
#define SPILLWAY_STORAGE_H

#include "spillway/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SPW_STORAGE_INTERFACE "spw.storage/1"

enum {
  /* Destinations must lie inside a registered buffer. Without this, registering is a hint. */
  SPW_SHARD_NEEDS_REGISTRATION = 1,
  /* Destinations may be SPW_MEMORY_DEVICE. */
  SPW_SHARD_READS_TO_DEVICE = 2,
  /* `bytes` is only an upper bound, as for a model written to a raw drive. */
  SPW_SHARD_SIZE_IS_BOUND = 4,
  /* Reads pass through the kernel's page cache, so that a second read may be much faster. */
  SPW_SHARD_CACHED = 8
};

/* One file of a model. The caller sets `size`, and `open` fills in the rest. */
typedef struct spw_shard {
  uint32_t size;
  uint32_t id;
  uint64_t bytes;
  /* Of each read's offset, length and destination: a power of two, at most 4096. */
  uint32_t alignment;
  uint32_t flags;
  /* The whole shard in host memory, readable until the instance is destroyed, or NULL. */
  const void* in_place;
} spw_shard;

typedef struct spw_read {
  uint32_t size;
  uint32_t shard;
  uint64_t offset;
  /* Any length. It may pass the shard's end by less than the alignment; those bytes are junk. */
  uint64_t bytes;
  /* Belongs to the plugin until the read has been polled or drained. */
  void* destination;
  int32_t memory; /* SPW_MEMORY_HOST or SPW_MEMORY_DEVICE */
  uint64_t tag;
  /* NULL, or a word of host memory that is set to 1 once the data is in place, at the latest by
   * the poll that reports it. A device queue can wait on it. The read must still be polled. */
  uint32_t* done_flag;
} spw_read;

typedef struct spw_storage {
  uint32_t size;
  /* Opens one file. SPW_BAD_INPUT when it is missing. Shards close with the instance. */
  spw_status (*open)(void* self, const char* path, spw_shard* shard, spw_error* error);
  /* `address` and `bytes` are multiples of 4096. The memory stays the caller's. Reads into other
   * buffers may be outstanding, and the pages may not have been touched yet. */
  spw_status (*register_buffer)(void* self, void* address, uint64_t bytes, int32_t memory,
                                spw_error* error);
  /* Only when no read into this buffer is outstanding. */
  void (*unregister_buffer)(void* self, void* address);
  /* Queues any number of reads and does not wait. Earlier reads are served first. */
  spw_status (*submit)(void* self, const spw_read* const* reads, size_t count, spw_error* error);
  /* Reports the tags of finished reads, in any order, waiting up to `timeout_ns` for the first.
   * A read that failed for good fails this call, with a message that names the file or block;
   * the caller then drains. The caller keeps polling for as long as reads are outstanding. */
  spw_status (*poll)(void* self, uint64_t timeout_ns, uint64_t* tags, size_t capacity,
                     size_t* count, spw_error* error);
  /* Finishes or abandons every outstanding read and forgets its tag and any failure. Nothing is
   * written to their destinations afterwards, and the instance can be used again. */
  void (*drain)(void* self);
} spw_storage;

#ifdef __cplusplus
}
#endif
#endif
