/* A kernel set: a device's memory, two ordered queues, and the operations of operations.h.
 *
 * One thread at a time drives each queue, and the two queues may be driven at once. The other
 * functions may be called from any thread at any time. A kernel set may do the work of the compute
 * queue inside the call; the copy queue must run in the background. */
#ifndef SPILLWAY_KERNELS_H
#define SPILLWAY_KERNELS_H

#include "spillway/operations.h"
#include "spillway/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SPW_KERNELS_INTERFACE "spw.kernels/1"

enum { SPW_QUEUE_COMPUTE = 0, SPW_QUEUE_COPY = 1 };

enum {
  /* The device's memory is the host's RAM, and its operations may use any host address. */
  SPW_DEVICE_IS_HOST = 1,
  /* A run of `experts` alone returns while they are being computed. In the host's slot, such a
   * kernel set gets its share of a layer first, and works while the device's is queued. */
  SPW_DEVICE_EXPERTS_IN_BACKGROUND = 2
};

/* The caller sets `size`, and `describe` fills in the rest. */
typedef struct spw_device {
  uint32_t size;
  uint32_t flags;
  char name[128];
  /* With SPW_DEVICE_IS_HOST these four are 0, and the host works out the budget. */
  uint64_t total_bytes;
  uint64_t free_bytes;    /* now */
  uint64_t runtime_bytes; /* what the driver and libraries have taken for this process so far */
  uint64_t margin_bytes;  /* to leave free for their later needs and for the rounding of regions */

  /* For a kernel set with the option `gpu`: the number that names this device there. Where the
   * option left the choice to the kernel set, bit i says that GPU i could be used too. The host may
   * then make an instance for it. */
  uint32_t gpu;
  uint64_t other_gpus;
} spw_device;

enum { SPW_COPY_TO_DEVICE = 0, SPW_COPY_TO_HOST = 1, SPW_COPY_WITHIN_DEVICE = 2 };

/* `rows` runs of `row_bytes` each, at any alignment. Source and destination do not overlap. */
typedef struct spw_copy {
  uint32_t size;
  int32_t direction;
  void* destination;
  const void* source;
  uint64_t row_bytes;
  uint64_t rows;
  uint64_t destination_stride;
  uint64_t source_stride;
} spw_copy;

/* Operations that take effect in order. The kernel set may fuse them and overlap them. */
typedef struct spw_run {
  uint32_t size;
  const spw_operation* operations;
  size_t operation_count;
  /* Device memory of at least `scratch_bytes(operation)` for each of them, aligned to 256. Its
   * contents are undefined at the start of a run. */
  void* scratch;
  uint64_t scratch_bytes;
  /* 0, or a promise: every run with this key is the same in all fields, addresses and attributes,
   * and differs only in what device memory holds. The kernel set may record it and replay it.
   * Keys fall out of use without notice. */
  uint64_t replay_key;
} spw_run;

typedef struct spw_kernels {
  uint32_t size;
  spw_status (*describe)(void* self, spw_device* device, spw_error* error);

  /* A region is a range of device addresses, aligned to 4096, that never moves. Only its first
   * `bytes`, as last resized, are backed by memory; at first that is none. Kept bytes keep their
   * values and new ones are undefined. Queued work must not use the bytes that are given up.
   * A resize that fails keeps the bytes that the region had. */
  spw_status (*reserve_region)(void* self, uint64_t most_bytes, void** region, spw_error* error);
  spw_status (*resize_region)(void* self, void* region, uint64_t bytes, spw_error* error);
  void (*release_region)(void* self, void* region);

  /* Pins SPW_MEMORY_HOST or SPW_MEMORY_IO pages, which the device sees at `*device_address`.
   * A failure is harmless: copies work on any host memory, only more slowly. The host may register
   * the same range with several instances, and unregisters it in the opposite order. */
  spw_status (*register_memory)(void* self, void* address, uint64_t bytes, int32_t memory,
                                void** device_address, spw_error* error);
  void (*unregister_memory)(void* self, void* address);

  /* An event marks a point in a queue. One that was never recorded counts as reached. Events and
   * device addresses go to no other instance than their own. */
  spw_status (*create_event)(void* self, void** event, spw_error* error);
  void (*destroy_event)(void* self, void* event);
  spw_status (*record_event)(void* self, int32_t queue, void* event, spw_error* error);
  /* Later work in `queue` waits for the point at which `event` was last recorded before this
   * call. Recording it again afterwards does not change that. */
  spw_status (*await_event)(void* self, int32_t queue, void* event, spw_error* error);
  /* Sets `*reached`. With `block`, first waits until it is. A failure of queued work shows here,
   * and in every later call of this: the host cannot know what was lost. */
  spw_status (*query_event)(void* self, void* event, int32_t block, int32_t* reached,
                            spw_error* error);

  /* Both sides stay valid until an event recorded after the copy is reached. Copies in the compute
   * queue are small and urgent: they must not wait for the copy queue's backlog. */
  spw_status (*copy)(void* self, int32_t queue, const spw_copy* copy, spw_error* error);

  /* SPW_UNSUPPORTED, with the reason, for an operation that `run` would not carry out. These two
   * read types, shapes and attributes, never addresses. Scratch never shrinks as a shape grows. */
  spw_status (*check)(void* self, const spw_operation* operation, spw_error* error);
  uint64_t (*scratch_bytes)(void* self, const spw_operation* operation);
  /* The size of an SPW_TYPE_PACKED operand, for a `weight_types` mask. It never shrinks as
   * `tokens` or `columns` grow. */
  uint64_t (*packed_bytes)(void* self, uint64_t tokens, uint64_t columns, uint64_t weight_types);
  /* Adds checked operations to the compute queue. */
  spw_status (*run)(void* self, const spw_run* run, spw_error* error);
} spw_kernels;

#ifdef __cplusplus
}
#endif
#endif
