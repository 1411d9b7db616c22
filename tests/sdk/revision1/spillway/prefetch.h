/* A prefetch policy advises which tiles to keep, how large the rings are, and how far ahead to
 * fetch. Advice that is out of range is clamped or ignored: it costs time, never correctness.
 * Calls on one instance never overlap. */
#ifndef SPILLWAY_PREFETCH_H
#define SPILLWAY_PREFETCH_H

#include "spillway/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SPW_PREFETCH_INTERFACE "spw.prefetch/1"

enum { SPW_TIER_DEVICE = 0, SPW_TIER_HOST = 1, SPW_TIER_STORAGE = 2 };

enum {
  SPW_ROLE_ORDINARY = 0,
  SPW_ROLE_SHAREABLE = 1, /* cheap for the host to take a share of */
  SPW_ROLE_LOOKUP = 2     /* embedding rows, which are never streamed */
};

/* A run of rows of one tensor. This struct never grows. */
typedef struct spw_tile {
  uint64_t bytes;
  uint32_t layer; /* the output and the embedding come after the last */
  uint32_t step;  /* tiles of one step share an input */
  int32_t role;
  int32_t tier;
} spw_tile;

typedef struct spw_prefetch_view {
  uint32_t size;
  const spw_tile* tiles; /* in order of use */
  size_t tile_count;
  /* Measured, in bytes of weights per second. 0 where absent or not yet known. */
  double device_bandwidth;
  double link_bandwidth;
  double host_bandwidth;
  double drive_bandwidth;
  /* For tiles and rings together. The first shrinks as the KV cache grows. */
  uint64_t device_bytes;
  uint64_t host_bytes;
  uint64_t kv_bytes;
  uint64_t kv_bytes_per_token;
} spw_prefetch_view;

/* Arrives filled in with the planner's own choices. */
typedef struct spw_layout_advice {
  uint32_t size;
  uint64_t device_ring;
  uint64_t host_ring;
  /* Every tile once. They fill the device tier and then the host tier in this order, so the last
   * resident one is the first to be evicted. A tile that changes its rank is loaded again. */
  uint32_t* keep_order;
} spw_layout_advice;

typedef struct spw_queues {
  uint32_t size;
  const uint32_t* coming; /* the tiles still to cross the link, in this pass and the next */
  size_t coming_count;
  size_t read;   /* how many of them are in RAM, or on their way there */
  size_t copied; /* how many are in the device ring, or on their way there */
} spw_queues;

/* How many of the coming tiles may be fetched by now, as far as the rings have room. Both arrive
 * as `coming_count`. A tile that a pass is waiting for is fetched regardless. */
typedef struct spw_fetch_advice {
  uint32_t size;
  size_t read;
  size_t copy;
} spw_fetch_advice;

typedef struct spw_prefetch {
  uint32_t size;
  /* Between passes, before each new plan. The tiers are those that the planner would choose. */
  spw_status (*lay_out)(void* self, const spw_prefetch_view* view, spw_layout_advice* advice,
                        spw_error* error);
  /* Whenever the queue grows or a tile is used, so keep it quick. The tiers are the plan's. */
  void (*fetch)(void* self, const spw_prefetch_view* view, const spw_queues* queues,
                spw_fetch_advice* advice);
} spw_prefetch;

#ifdef __cplusplus
}
#endif
#endif
