/* A prefetch policy may also offer this interface, to advise the caches of routed experts: what to
 * evict, and what to fetch and read ahead. Without it they evict the least recently used and fetch
 * on demand. Advice that is out of range is ignored. Calls on one instance never overlap. */
#ifndef SPILLWAY_EXPERTS_H
#define SPILLWAY_EXPERTS_H

#include "spillway/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SPW_EXPERTS_INTERFACE "spw.experts/1"

#define SPW_NO_SLOT UINT32_MAX

/* An expert that a later layer's router chooses when it is applied now. This struct never grows. */
typedef struct spw_expert_guess {
  uint32_t expert;
  uint32_t layers_ahead; /* 1 for the next layer with experts */
  /* The measured share of such guesses that came true, among experts that neither cache held. */
  float confidence;
} spw_expert_guess;

/* What one layer's router has chosen. Experts are numbered through the layers. */
typedef struct spw_routing {
  uint32_t size;
  uint32_t first;         /* this layer's experts */
  uint32_t count;         /* and how many they are */
  uint32_t next_count;    /* the next layer's, which follow them; 0 after the last */
  uint32_t chosen;        /* by each token */
  uint32_t tokens;        /* in the pass */
  const uint32_t* demand; /* [count]: the tokens that chose each */
  /* What the next layer's router chooses when it is applied now: each expert once, the likeliest
   * first. Empty in a pass of many tokens. */
  const uint32_t* likely;
  size_t likely_count;
  /* For all experts, their slots in the two caches or SPW_NO_SLOT. */
  const uint32_t* device_slots;
  const uint32_t* host_slots;
  size_t expert_count;
  size_t device_slot_count;

  /* A host may lack the rest: check `size`. */
  size_t host_slot_count;
  /* Each expert once, the surest first. Empty in a pass of many tokens, and where RAM holds every
   * expert. */
  const spw_expert_guess* guesses;
  size_t guess_count;
  /* NULL, or [expert_count]: the share of tokens that chose each in earlier runs of this model. */
  const float* popularity;
  uint32_t drive_depth; /* this layer's experts that are still being read */
  uint32_t link_depth;  /* copies that are queued */
} spw_routing;

typedef struct spw_expert_advice {
  uint32_t size;
  /* [expert_count], kept between calls. The least worth is evicted first, and more than 2^60 counts
   * as that. Whenever an expert is chosen or fetched, the host sets its worth to a clock that
   * starts at 2^32. */
  uint64_t* worth;
  /* Room for `count + next_count` experts of these two layers, to have on the device. They follow
   * what the layer needs, in this order but the next layer's first. The first `certain_count` are
   * fetched unless the CPU shares a pass of more than 32 tokens, and the others only from RAM and
   * while the link would be idle. Both counts arrive as 0. */
  uint32_t* fetch;
  size_t fetch_count;
  size_t certain_count;

  /* A host may lack the rest: check `size`. */
  /* As `worth`, for the cache in RAM; `worth` is then only the device's. Where RAM cannot hold
   * every expert, one that leaves the device is copied down, unless all in RAM are worth more. */
  uint64_t* host_worth;
  /* Room for `guess_count` experts of later layers, to read into RAM in this order while the drive
   * would be idle. A read that is not advised again at the next layer is given up. The count
   * arrives as 0. */
  uint32_t* read;
  size_t read_count;
} spw_expert_advice;

typedef struct spw_experts {
  uint32_t size;
  /* For each layer of each pass, unless all experts are in VRAM. The device waits meanwhile. */
  void (*advise)(void* self, const spw_routing* routing, spw_expert_advice* advice);
} spw_experts;

#ifdef __cplusplus
}
#endif
#endif
