/* The operations of a pass. T is the number of tokens; [a, b] is a rows of b columns.
 *
 * A result depends only on the operation's own operands and attributes: never on addresses, on
 * the size of the scratch memory, or on which operations share its run. */
#ifndef SPILLWAY_OPERATIONS_H
#define SPILLWAY_OPERATIONS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Weight types carry their GGUF numbers, which are below 64. formats.hpp has their layouts. */
enum {
  SPW_TYPE_F32 = 0,
  SPW_TYPE_F16 = 1,
  SPW_TYPE_Q4_0 = 2,
  SPW_TYPE_Q4_1 = 3,
  SPW_TYPE_Q5_0 = 6,
  SPW_TYPE_Q5_1 = 7,
  SPW_TYPE_Q8_0 = 8,
  SPW_TYPE_Q2_K = 10,
  SPW_TYPE_Q3_K = 11,
  SPW_TYPE_Q4_K = 12,
  SPW_TYPE_Q5_K = 13,
  SPW_TYPE_Q6_K = 14,
  SPW_TYPE_IQ2_XXS = 16,
  SPW_TYPE_IQ2_XS = 17,
  SPW_TYPE_IQ3_XXS = 18,
  SPW_TYPE_IQ1_S = 19,
  SPW_TYPE_IQ4_NL = 20,
  SPW_TYPE_IQ3_S = 21,
  SPW_TYPE_IQ2_S = 22,
  SPW_TYPE_IQ4_XS = 23,
  SPW_TYPE_IQ1_M = 29,
  SPW_TYPE_BF16 = 30,
  SPW_TYPE_MXFP4 = 39,

  SPW_TYPE_ABSENT = 1000, /* an optional operand that is left out */
  SPW_TYPE_I32 = 1001,
  SPW_TYPE_ADDRESS = 1002, /* 64-bit device addresses */
  /* Activations in the form that the kernel set's projections like. Opaque, `packed_bytes` long,
   * and always read with the shape that it was written with. */
  SPW_TYPE_PACKED = 1003,
  /* KV slots, opaque and `spw_kv_slot_bytes` long: a 16-bit or 8-bit value for each element, and a
   * 32-bit scale for each head's key and value, so that no magnitude overflows. */
  SPW_TYPE_KV_F16 = 1004,
  SPW_TYPE_KV_Q8 = 1005
};

/* A matrix in device memory. Unless its operation says more, `data` and `stride` are aligned only
 * to the element. Weight rows are dense, and on a device that is not the host they start at a
 * multiple of 256 bytes, with 256 readable bytes after their end. */
typedef struct spw_operand {
  void* data;
  uint64_t rows;
  uint64_t columns;
  uint64_t stride; /* bytes from one row to the next */
  int32_t type;
} spw_operand;

typedef struct spw_attribute {
  const char* name;
  double value;
} spw_attribute;

/* A kernel set refuses an operation with a name, an operand or an attribute that it does not
 * know. That is how operations grow, so these three structs never do. */
typedef struct spw_operation {
  const char* name;
  const spw_operand* operands;
  size_t operand_count;
  const spw_attribute* attributes;
  size_t attribute_count;
} spw_operation;

/* out F32 [T, n] = the weight rows, of type `type`, that start at rows ADDRESS [T, 1].
 * Each address is aligned as its type's blocks are. */
#define SPW_EMBED "embed"
enum { SPW_EMBED_OUT, SPW_EMBED_ROWS };

/* out F32 [m, n] = the rows of in F32 [T, n] that indices I32 [m, 1] name. */
#define SPW_SELECT "select"
enum { SPW_SELECT_OUT, SPW_SELECT_IN, SPW_SELECT_INDICES };

/* The k largest of each row of in F32 [m, n], largest first and equal ones in the order of their
 * columns, for k <= min(n, SPW_MOST_TOP_K): their columns in indices I32 [m, k], and their
 * log_softmax(`scale` * in) in values F32 [m, k]. `scale` is positive. NaN counts as -infinity. */
#define SPW_TOP_K "top_k"
#define SPW_MOST_TOP_K 64
enum { SPW_TOP_K_VALUES, SPW_TOP_K_INDICES, SPW_TOP_K_IN };

/* These three write out PACKED [T, n], aligned to 256, from in F32 [T, n]. Their attribute
 * `weight_types` has bit t set for each weight type t that will be projected with it.
 *   pack:     out = in
 *   rms_norm: out = in / sqrt(mean(in^2) + `epsilon`) * factor, with factor F32 [1, n]
 *   swiglu:   out = silu(in) * factor, with factor F32 [T, n] */
#define SPW_PACK "pack"
#define SPW_RMS_NORM "rms_norm"
#define SPW_SWIGLU "swiglu"
enum { SPW_PACK_OUT, SPW_PACK_IN, SPW_PACK_FACTOR };

/* out F32 [T, m] = in PACKED [T, n] times the transpose of weights [m, n], plus the optional
 * bias F32 [1, m], plus out itself when `accumulate` is 1. `weight_types` is as `in` was packed.
 * The weights are one tile, and `out` is that tile's columns of a wider matrix. Neighbouring
 * projections in a run write disjoint columns, so they may share a launch. */
#define SPW_PROJECT "project"
enum { SPW_PROJECT_OUT, SPW_PROJECT_IN, SPW_PROJECT_WEIGHTS, SPW_PROJECT_BIAS };

/* Attention over the paged cache, with attributes `head_size` (d, even), `scale`, `epsilon`,
 * `rotary_halves` and `slot_bound`. The head counts follow from the shapes; query head h uses KV
 * head h / (heads / kv_heads).
 *
 * 1. Where a norm is given, each query or key head is RMS-normalised and multiplied by it.
 * 2. Pair i of each query and key head, for i < r, is turned by position * frequencies[i]. Pairs
 *    are (i, i + r) when `rotary_halves` is 1, and (2i, 2i + 1) when it is 0.
 * 3. Every token's key and value are stored in its slot.
 * 4. out = softmax(`scale` * query . keys) . values, over the slots that the token sees.
 *
 * Query, key and value may be overwritten. `slot_bound` is at least first_slot + token_count of
 * every segment, and is rounded up so that runs repeat. Slots that no token sees may hold NaN. */
#define SPW_ATTENTION "attention"
enum {
  SPW_ATTENTION_OUT,         /* F32 [T, heads * d] */
  SPW_ATTENTION_QUERY,       /* F32 [T, heads * d] */
  SPW_ATTENTION_KEY,         /* F32 [T, kv_heads * d] */
  SPW_ATTENTION_VALUE,       /* F32 [T, kv_heads * d] */
  SPW_ATTENTION_CACHE,       /* KV_* [most pages, SPW_PAGE_SLOTS]; data and stride align to 16 */
  SPW_ATTENTION_POSITIONS,   /* I32 [T, 1] */
  SPW_ATTENTION_SEGMENTS,    /* I32 [segments, 8]: spw_segment, in the order of their tokens */
  SPW_ATTENTION_TABLES,      /* I32 [at most this many, 1]: the page lists and masks */
  SPW_ATTENTION_FREQUENCIES, /* F32 [1, r], 2r <= d */
  SPW_ATTENTION_QUERY_NORM,  /* optional F32 [1, d] */
  SPW_ATTENTION_KEY_NORM     /* optional F32 [1, d] */
};

#define SPW_PAGE_SLOTS 64

/* The tokens that one sequence has in a pass. Token first_token + i takes the sequence's slot
 * first_slot + i. Slot s is entry s % SPW_PAGE_SLOTS of page tables[pages + s / SPW_PAGE_SLOTS].
 *
 * A token sees no slot after its own. Of the others it sees all below `tree_slot`, and slot
 * tree_slot + b if bit b % 32 of tables[masks + i * mask_words + b / 32] is set: its ancestors and
 * itself. For a plain chain, `tree_slot` is INT32_MAX and `mask_words` is 0. */
typedef struct spw_segment {
  int32_t first_token;
  int32_t token_count;
  int32_t first_slot;
  int32_t pages;
  int32_t tree_slot;
  int32_t masks;
  int32_t mask_words;
  int32_t reserved;
} spw_segment;

/* A slot is self-contained, so the host moves one with a plain copy. */
static inline uint64_t spw_kv_slot_bytes(int32_t type, uint64_t kv_heads, uint64_t head_size) {
  const uint64_t element_bytes = type == SPW_TYPE_KV_Q8 ? 1 : 2;
  return (2 * kv_heads * (head_size * element_bytes + 4) + 15) / 16 * 16;
}

#ifdef __cplusplus
}
#endif
#endif
