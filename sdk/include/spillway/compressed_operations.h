/* Attention over a window and over compressed keys, as in DeepSeek V4, in the terms of
 * sparse_operations.h. Every segment is a chain here: a token's slot is its position, and masks are
 * not read. Rotation turns the last 2r columns of a vector, in pairs of neighbours.
 *
 * A sequence is cut into pools of `pool` tokens, a power of two up to SPW_MOST_COMPRESSED, and each
 * whole pool has one vector, its entry. A token has the entries of the pools that end at or before
 * it. Entries lie in a paged cache of their own, with its own tables, which the segments index in
 * the same way. An entry starts at the slot that spw_entry_slot names, and runs on through the
 * slots of the rest of its pool, which lie in the same page. */
#ifndef SPILLWAY_COMPRESSED_OPERATIONS_H
#define SPILLWAY_COMPRESSED_OPERATIONS_H

#include "spillway/sparse_operations.h"

#define SPW_MOST_COMPRESSED 128

/* How many slots share an entry. */
static inline uint64_t spw_entry_slots(uint64_t pool) {
  return pool < SPW_PAGE_SLOTS ? pool : SPW_PAGE_SLOTS;
}

static inline uint64_t spw_entry_slot(uint64_t entry, uint64_t pool) {
  return (entry + 1) * pool - spw_entry_slots(pool);
}

static inline uint64_t spw_entry_slot_bytes(uint64_t size, uint64_t pool) {
  const uint64_t slots = spw_entry_slots(pool);
  return (spw_cached_vector_bytes(size) / 16 + slots - 1) / slots * 16;
}

/* Makes entries of d columns. Values and gates have w = d columns, or w = 2d where pools overlap.
 *
 * 1. Each token's values and gates are stored in its slot of the cache, of which only the last
 *    w / d * `pool` are ever read. Its slot among the entries is zeroed.
 * 2. The last token of a pool makes the entry from what the cache holds. Each column is a sum of
 *    values, weighted by the softmax of their gate + bias[place in the pool]. The terms are the
 * last d columns of the pool's tokens and, with overlap, the first d of the pool before it, if any.
 * 3. The entry is RMS-normalised with `epsilon`, multiplied by the norm, turned by the position of
 *    its pool's first token, and stored.
 *
 * Where there is an `out`, the row of a pool's last token gets the entry as it is before it is
 * turned, and other tokens' rows get zeros. Values and gates may be overwritten, and may be the
 * very same matrix. */
#define SPW_COMPRESS "compress"
enum {
  SPW_COMPRESS_VALUES,    /* F32 [T, w] */
  SPW_COMPRESS_GATES,     /* F32 [T, w] */
  SPW_COMPRESS_CACHE,     /* KV_F16 [most pages, SPW_PAGE_SLOTS] of 2 spw_cached_vector_bytes(w) */
  SPW_COMPRESS_POSITIONS, /* I32 [T, 1] */
  SPW_COMPRESS_SEGMENTS,  /* I32 [segments, 8] */
  SPW_COMPRESS_TABLES,    /* I32 [at most this many, 1] */
  SPW_COMPRESS_ENTRIES,   /* KV_F16 [most pages, SPW_PAGE_SLOTS] of spw_entry_slot_bytes */
  SPW_COMPRESS_ENTRY_TABLES, /* I32 [at most this many, 1] */
  SPW_COMPRESS_FREQUENCIES,  /* F32 [1, r], 2r <= d */
  SPW_COMPRESS_BIAS,         /* F32 [pool, w], dense */
  SPW_COMPRESS_NORM,         /* F32 [1, d], with d even */
  SPW_COMPRESS_OUT           /* optional F32 [T, d] */
};

/* Chooses k of each token's entries, which `compress` has stored.
 *
 * 1. Each query head is turned by the token's position.
 * 2. An entry's score is the sum over h of weights[h] * max(query[h] . entry, 0). NaN counts as
 *    -infinity, and -0 as 0.
 * 3. The row of `out` lists the numbers of the k entries with the highest scores, of equal ones the
 *    earlier, in rising order, and then -1 up to its end.
 *
 * With candidates, a token's entries are cut into blocks of `block`, where (b - 1) * block >= k.
 * When `picks` is 1, its row of the candidates is written as that of `out` is: the numbers of its
 * last block, and of the b - 1 others with the highest scores, which are those of their best
 * entries. Otherwise that row is read, and only the entries of those blocks are chosen from.
 *
 * The query may be overwritten. */
#define SPW_INDEX_ENTRIES "index_entries"
enum {
  SPW_ENTRIES_OUT,         /* I32 [T, k] */
  SPW_ENTRIES_QUERY,       /* F32 [T, heads * d], with d even */
  SPW_ENTRIES_WEIGHTS,     /* F32 [T, heads] */
  SPW_ENTRIES_CACHE,       /* KV_F16 [most pages, SPW_PAGE_SLOTS] of spw_entry_slot_bytes */
  SPW_ENTRIES_POSITIONS,   /* I32 [T, 1] */
  SPW_ENTRIES_SEGMENTS,    /* I32 [segments, 8] */
  SPW_ENTRIES_TABLES,      /* I32 [at most this many, 1] */
  SPW_ENTRIES_FREQUENCIES, /* F32 [1, r], 2r <= d */
  SPW_ENTRIES_CANDIDATES   /* optional I32 [T, b] */
};

/* Attention in which all heads share one vector of each token, which is both key and value.
 *
 * 1. The key is RMS-normalised with `epsilon`, and multiplied by the norm. Unless `raw_queries` is
 *    1, each query head is RMS-normalised too. Both are turned by the token's position, and the key
 *    is stored in its slot.
 * 2. out = softmax(`scale` * query . keys) . keys, with sinks as in `attention`. The keys are those
 *    of the last `window` tokens up to its own, and its entries where there are any: all of them,
 * or those that its row of the selection lists, as `index_entries` leaves them.
 * 3. Each head of `out` is turned back by the token's position.
 *
 * Query and key may be overwritten. Slots and entries that no token sees may hold NaN. */
#define SPW_COMPRESSED_ATTENTION "compressed_attention"
enum {
  SPW_COMPRESSED_OUT,       /* F32 [T, heads * d] */
  SPW_COMPRESSED_QUERY,     /* F32 [T, heads * d] */
  SPW_COMPRESSED_KEY,       /* F32 [T, d], with d even */
  SPW_COMPRESSED_CACHE,     /* KV_F16 [most pages, SPW_PAGE_SLOTS] of spw_cached_vector_bytes(d) */
  SPW_COMPRESSED_POSITIONS, /* I32 [T, 1] */
  SPW_COMPRESSED_SEGMENTS,  /* I32 [segments, 8] */
  SPW_COMPRESSED_TABLES,    /* I32 [at most this many, 1] */
  SPW_COMPRESSED_ENTRIES,   /* optional KV_F16 [most pages, SPW_PAGE_SLOTS], as in `compress` */
  SPW_COMPRESSED_ENTRY_TABLES, /* I32 [at most this many, 1], with entries */
  SPW_COMPRESSED_FREQUENCIES,  /* F32 [1, r], 2r <= d */
  SPW_COMPRESSED_NORM,         /* F32 [1, d] */
  SPW_COMPRESSED_SINKS,        /* F32 [1, heads] */
  SPW_COMPRESSED_SELECTION     /* optional I32 [T, k], only with entries */
};

#endif
