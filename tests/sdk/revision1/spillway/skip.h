/* A skip policy picks blocks to leave out, once, before the model is planned. They get no memory,
 * no transfer and no KV cache. This changes the model's answers. */
#ifndef SPILLWAY_SKIP_H
#define SPILLWAY_SKIP_H

#include "spillway/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SPW_SKIP_INTERFACE "spw.skip/1"

enum { SPW_BLOCK_ATTENTION = 0, SPW_BLOCK_FEED_FORWARD = 1 };

/* The part of a layer that reads the residual and adds to it. This struct never grows. */
typedef struct spw_block {
  uint64_t bytes;
  uint32_t layer;
  int32_t kind;
} spw_block;

typedef struct spw_skip_view {
  uint32_t size;
  const char* model_name;
  const char* fingerprint; /* of the tensor table, the norms and a sample of the weights */
  uint32_t layer_count;
  const spw_block* blocks; /* in order of use */
  size_t block_count;
  /* Writes, for each layer, the mean cosine similarity of its output to its input on a fixed text.
   * It takes one pass through the model. Call it with `context`, and only from within `choose`. */
  void* context;
  spw_status (*measure_similarity)(void* context, double* similarity, spw_error* error);
} spw_skip_view;

/* Arrives as zeros. */
typedef struct spw_skip_advice {
  uint32_t size;
  uint8_t* skipped; /* one for each block: 1 leaves it out */
  /* 1 when the rest was measured for exactly these blocks. Users are told either way. */
  int32_t measured;
  double perplexity;
  double full_perplexity; /* with nothing skipped */
  double kl_divergence;
  double top_agreement; /* from 0 to 1 */
} spw_skip_advice;

typedef struct spw_skip {
  uint32_t size;
  /* One thread. SPW_BAD_INPUT refuses the run, as for a profile of another model. */
  spw_status (*choose)(void* self, const spw_skip_view* view, spw_skip_advice* advice,
                       spw_error* error);
} spw_skip;

#ifdef __cplusplus
}
#endif
#endif
