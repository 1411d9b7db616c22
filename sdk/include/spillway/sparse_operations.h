/* Sparse attention and latent attention (MLA), in the terms of operations.h. Positions, segments,
 * tables and `slot_bound` are as `attention` has them, without a window. A token's path is the
 * slots that it would see there, of which there is one for each position up to its own. */
#ifndef SPILLWAY_SPARSE_OPERATIONS_H
#define SPILLWAY_SPARSE_OPERATIONS_H

#include "spillway/operations.h"

#define SPW_MOST_POOLED 64

/* Chooses the slots that each token attends to. Its path is cut into pools of `pool` positions, and
 * `budget` is a multiple of that.
 *
 * 1. Where a factor is given, the token's key becomes (key - mean) / sqrt(variance + `epsilon`)
 *    * factor + bias. It is stored in the token's slot, with its gates.
 * 2. A pool's key is the mean of its tokens' keys. With gates it is their sum instead, each column
 *    weighted by the softmax over the pool of that column's gate + pool_bias[place in the pool].
 * 3. Where their norms are given, the pool's key and each query head are RMS-normalised with
 *    `epsilon`, and multiplied by them.
 * 4. They are turned as in `attention`, by `rotary_halves` and `rotary_gain`: a pool's key by the
 *    position of its first token. A pool's key is stored in the slot of its last token.
 * 5. A whole pool's score is the sum over h of weights[h] * max(query[h] . key, 0), with weights of
 *    1 where there are none. NaN counts as -infinity, and -0 as 0.
 * 6. The budget / pool whole pools with the highest scores are chosen, of equal ones the earlier.
 *    The row of `out` lists their slots and those of the last pool if it is not whole, in rising
 *    order, and then -1 up to its end.
 *
 * Query, key and gates may be overwritten. */
#define SPW_INDEX "index"
enum {
  SPW_INDEX_OUT,         /* I32 [T, budget + pool - 1] */
  SPW_INDEX_QUERY,       /* F32 [T, heads * d], with d even */
  SPW_INDEX_KEY,         /* F32 [T, d] */
  SPW_INDEX_WEIGHTS,     /* optional F32 [T, heads] */
  SPW_INDEX_CACHE,       /* KV_F16 [most pages, SPW_PAGE_SLOTS] of spw_index_slot_bytes */
  SPW_INDEX_POSITIONS,   /* I32 [T, 1] */
  SPW_INDEX_SEGMENTS,    /* I32 [segments, 8] */
  SPW_INDEX_TABLES,      /* I32 [at most this many, 1] */
  SPW_INDEX_FREQUENCIES, /* optional F32 [1, r], 2r <= d */
  SPW_INDEX_QUERY_NORM,  /* optional F32 [1, d] */
  SPW_INDEX_POOL_NORM,   /* optional F32 [1, d] */
  SPW_INDEX_KEY_FACTOR,  /* optional F32 [1, d] */
  SPW_INDEX_KEY_BIAS,    /* F32 [1, d], with a factor */
  SPW_INDEX_GATES,       /* optional F32 [T, d], only where `pool` is above 1 */
  SPW_INDEX_POOL_BIAS    /* F32 [pool, d], dense, with gates */
};

/* A vector with 16 bits for each element and a 32-bit scale. The layout is the kernel set's own. */
static inline uint64_t spw_cached_vector_bytes(uint64_t size) {
  return (2 * size + 4 + 15) / 16 * 16;
}

/* A pool's key and, where pools have several tokens, the token's own key and any gates. */
static inline uint64_t spw_index_slot_bytes(uint64_t size, uint64_t pool, int gated) {
  return (pool == 1 ? 1 : gated ? 3 : 2) * spw_cached_vector_bytes(size);
}

/* Chooses the slots that each KV head attends to, by blocks, as in MiniMax Sparse Attention. A
 * token's path is cut into blocks of `block` positions, the last of which may be short.
 *
 * 1. The key and each query head are RMS-normalised with `epsilon`, multiplied by their norms, and
 *    turned as in `attention`, by `rotary_halves` and `rotary_gain`. The key is stored in its slot.
 * 2. A head's score of a block is the largest query . key of the block's tokens. NaN counts as
 *    -infinity, and -0 as 0.
 * 3. Each head chooses `blocks` blocks: the last `local` ones, and those of the others with the
 *    highest scores, of equal ones the earlier. Its part of the row of `out` lists their slots in
 *    rising order, and then -1 up to its end.
 *
 * Query and key may be overwritten. */
#define SPW_INDEX_BLOCKS "index_blocks"
enum {
  SPW_BLOCKS_OUT,         /* I32 [T, heads * blocks * block] */
  SPW_BLOCKS_QUERY,       /* F32 [T, heads * d] */
  SPW_BLOCKS_KEY,         /* F32 [T, d], with d even */
  SPW_BLOCKS_CACHE,       /* KV_F16 [most pages, SPW_PAGE_SLOTS] of spw_cached_vector_bytes(d) */
  SPW_BLOCKS_POSITIONS,   /* I32 [T, 1] */
  SPW_BLOCKS_SEGMENTS,    /* I32 [segments, 8] */
  SPW_BLOCKS_TABLES,      /* I32 [at most this many, 1] */
  SPW_BLOCKS_FREQUENCIES, /* F32 [1, r], 2r <= d */
  SPW_BLOCKS_QUERY_NORM,  /* F32 [1, d] */
  SPW_BLOCKS_KEY_NORM     /* F32 [1, d] */
};

/* Attention in which all heads share one cached vector of each token: a latent of c columns, which
 * is also the value, and 2r rotary columns. The latent is even, and r may be 0.
 *
 * 1. The key's latent is RMS-normalised with `epsilon`, and multiplied by the norm.
 * 2. The last 2r columns of the key and of each head of `query` are turned as in `attention`, in
 *    pairs of neighbours and with `rotary_gain`. The other columns of `query` are not read.
 * 3. Every token's key is stored in its slot.
 * 4. A head's whole query is its part of `absorbed`, and then those 2r columns.
 *    out = softmax(`scale` * query . keys) . latents, over the token's path or its selection.
 *
 * Query and key may be overwritten. `out` may be the very same matrix as `absorbed`. */
#define SPW_LATENT_ATTENTION "latent_attention"
enum {
  SPW_LATENT_OUT,       /* F32 [T, heads * c] */
  SPW_LATENT_ABSORBED,  /* F32 [T, heads * c] */
  SPW_LATENT_QUERY,     /* F32 [T, heads * d], with d >= 2r */
  SPW_LATENT_KEY,       /* F32 [T, c + 2r] */
  SPW_LATENT_CACHE,     /* KV_F16 [most pages, SPW_PAGE_SLOTS] of spw_cached_vector_bytes(c + 2r) */
  SPW_LATENT_POSITIONS, /* I32 [T, 1] */
  SPW_LATENT_SEGMENTS,  /* I32 [segments, 8] */
  SPW_LATENT_TABLES,    /* I32 [at most this many, 1] */
  SPW_LATENT_FREQUENCIES, /* optional F32 [1, r] */
  SPW_LATENT_NORM,        /* F32 [1, c] */
  SPW_LATENT_SELECTION    /* optional I32 [T, k], as in `attention` */
};

/* A projection with a matrix for each of `heads` heads, as MLA's are on both sides of attention.
 * With weights [heads * m, n], in F32 [T, heads * d], d >= n and out F32 [T, heads * m]:
 *
 *   out's head = the first n columns of in's head times the transpose of its m rows of the weights
 *
 * The kernel set may round `in` as it does when it packs. */
#define SPW_PROJECT_HEADS "project_heads"
enum { SPW_HEADS_OUT, SPW_HEADS_IN, SPW_HEADS_WEIGHTS };

#endif
