/* The operations of a pass. T is the number of tokens; [a, b] is a rows of b columns.
 *
 * A result depends only on the operation's own operands and attributes: never on addresses, on
 * the size of the scratch memory, or on which operations share its run.
 *
 * stream_operations.h, sparse_operations.h and compressed_operations.h have those that only some
 * architectures use. */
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
  SPW_TYPE_NVFP4 = 40,
  SPW_TYPE_Q2_0 = 42,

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

/* The rows of out F32 [T, n] that the distinct indices I32 [m, 1] name = in F32 [m, n]. Its other
 * rows are left as they are. */
#define SPW_SCATTER "scatter"
enum { SPW_SCATTER_OUT, SPW_SCATTER_IN, SPW_SCATTER_INDICES };

/* The k largest of each row of in F32 [m, n], largest first and equal ones in the order of their
 * columns, for k <= min(n, SPW_MOST_TOP_K): their columns in indices I32 [m, k], and their
 * log_softmax(`scale` * in) in values F32 [m, k]. `scale` is positive. NaN counts as -infinity. */
#define SPW_TOP_K "top_k"
#define SPW_MOST_TOP_K 64
enum { SPW_TOP_K_VALUES, SPW_TOP_K_INDICES, SPW_TOP_K_IN };

/* These three write out PACKED [T, n], aligned to 256, from in F32 [T, n]. Their attribute
 * `weight_types` has bit t set for each weight type t that will be projected with it. A double
 * holds 53 bits, so a type from 53 on sets bit t - 53 of `high_weight_types` instead.
 *   pack:     out = in
 *   rms_norm: out = in / sqrt(mean(in^2) + `epsilon`) * factor, with factor F32 [1, n]
 *   glu:      out = `curve` of in and factor, with factor F32 [T, n], or 1 if it is absent */
#define SPW_PACK "pack"
#define SPW_RMS_NORM "rms_norm"
#define SPW_GLU "glu"
enum { SPW_PACK_OUT, SPW_PACK_IN, SPW_PACK_FACTOR };

/* What a gated unit makes of its gate g and its factor u. Unless the operation's `limit` is 0,
 * g first becomes min(g, limit), and u becomes clamp(u, -limit, limit). */
enum {
  SPW_CURVE_SILU = 0,   /* g * sigmoid(g) * u */
  SPW_CURVE_GELU = 1,   /* g / 2 * (1 + tanh(sqrt(2 / pi) * (g + 0.044715 * g^3))) * u */
  SPW_CURVE_CLAMPED = 2 /* h * sigmoid(1.702 * h) * (clamp(u, -7, 7) + 1), with h = min(g, 7) */
};

/* Arithmetic on F32 rows, in this order. `out` may be the very same matrix as `in` or `addend`.
 *
 * 1. Unless `group` is 0, each run of that many columns is divided by sqrt(mean(in^2) + `epsilon`),
 *    and multiplied by the factor.
 * 2. Each row is multiplied by the sigmoid of its gate, and the addend is added.
 * 3. All is multiplied by `scale`. Unless `cap` is 0, x then becomes cap * tanh(x / cap). */
#define SPW_BLEND "blend"
enum {
  SPW_BLEND_OUT,    /* F32 [T, n] */
  SPW_BLEND_IN,     /* F32 [T, n] */
  SPW_BLEND_FACTOR, /* optional F32 [1, group], or [1, n] with a part for each run */
  SPW_BLEND_GATE,   /* optional F32 [T, 1] */
  SPW_BLEND_ADDEND  /* optional F32 [T, n] */
};

/* out F32 [T, m] = in PACKED [T, n] times the transpose of weights [m, n], times `scale` if that is
 * given, plus the optional bias F32 [1, m], plus out itself when `accumulate` is 1. The masks are
 * as `in` was packed. The weights are one tile, and `out` is that tile's columns of a wider matrix.
 * Neighbouring projections in a run write disjoint columns, so they may share a launch. */
#define SPW_PROJECT "project"
enum { SPW_PROJECT_OUT, SPW_PROJECT_IN, SPW_PROJECT_WEIGHTS, SPW_PROJECT_BIAS };

/* Chooses k of e experts for each token, with k <= SPW_MOST_CHOICES and e <= SPW_MOST_EXPERTS.
 *
 * 1. p = softmax(scores), or their sigmoid when `sigmoid` is 1, or sqrt(softplus(scores)) when
 *    `root_softplus` is 1. NaN counts as -infinity.
 * 2. The choices are the k largest of p + bias, largest first and equal ones in the order of their
 *    columns. Without a bias the scores themselves are compared. They are always k distinct ones.
 *    Where `groups` is above 1, the experts form that many equal runs, and a group's worth is the
 *    sum of its `group_best` (1 or 2) largest p + bias. Only the experts of the `groups_used` best
 *    groups are chosen from, of equal groups the earlier. With a table, the choices are instead
 *    the row that the token's number names, which holds k distinct whole numbers below e.
 * 3. Their weights are their p, divided by its sum over the k when `normalize` is 1, times `scale`,
 *    times the expert's factor. A sum below 2^-14 counts as that. */
#define SPW_ROUTE "route"
#define SPW_MOST_CHOICES 16
#define SPW_MOST_EXPERTS 1024
enum {
  SPW_ROUTE_WEIGHTS, /* F32 [T, k], dense */
  SPW_ROUTE_CHOICES, /* I32 [T, k], dense */
  SPW_ROUTE_SCORES,  /* F32 [T, e] */
  SPW_ROUTE_BIAS,    /* optional F32 [1, e] */
  SPW_ROUTE_FACTORS, /* optional F32 [1, e] */
  SPW_ROUTE_TABLE,   /* optional F32 [vocabulary, k] */
  SPW_ROUTE_TOKENS   /* I32 [T, 1], with a table */
};

/* The feed-forward networks of the experts that are at hand. For choice j of token t, with
 * x = in[t] / sqrt(mean(in[t]^2) + `epsilon`) * factor, or in[t] itself where there is no factor,
 * and with the chosen expert's matrices and biases,
 *
 *   out[t * k + j] = down . `curve`(gate . x + gate_bias, up . x + up_bias) + down_bias
 *
 * Row i of the table holds the addresses of expert i's gate, up and down, or three zeros: the rows
 * of `out` that belong to such an expert are left as they are. A row of `out` never depends on the
 * table's other rows. The weight operands give the type and shape of one expert's matrices, which
 * are aligned as all weights are; their `data` is null. A matrix's scale multiplies its weights,
 * and not its bias. */
#define SPW_EXPERTS "experts"
enum {
  SPW_EXPERTS_OUT,        /* F32 [T * k, n] */
  SPW_EXPERTS_IN,         /* F32 [T, n] */
  SPW_EXPERTS_FACTOR,     /* optional F32 [1, n] */
  SPW_EXPERTS_CHOICES,    /* I32 [T, k], dense, as `route` leaves them */
  SPW_EXPERTS_TABLE,      /* ADDRESS [e, 3], dense */
  SPW_EXPERTS_GATE,       /* weights [m, n] */
  SPW_EXPERTS_UP,         /* weights [m, n] */
  SPW_EXPERTS_DOWN,       /* weights [n, m] */
  SPW_EXPERTS_GATE_BIAS,  /* optional F32 [e, m] */
  SPW_EXPERTS_UP_BIAS,    /* optional F32 [e, m] */
  SPW_EXPERTS_DOWN_BIAS,  /* optional F32 [e, n] */
  SPW_EXPERTS_GATE_SCALE, /* optional F32 [e, 1], dense, as are the next two */
  SPW_EXPERTS_UP_SCALE,
  SPW_EXPERTS_DOWN_SCALE
};

/* out F32 [T, n] = the sum over j, in that order, of weights[t, j] * in[t * k + j], plus out itself
 * when `accumulate` is 1. With in F32 [T * k, n] and dense weights F32 [T, k]. */
#define SPW_MIX "mix"
enum { SPW_MIX_OUT, SPW_MIX_IN, SPW_MIX_WEIGHTS };

/* Attention over the paged cache, with attributes `head_size` (d, even), `kv_heads`, `scale`,
 * `epsilon`, `rotary_halves`, `rotary_gain`, `window`, `gated` and `slot_bound`. `kv_heads` may be
 * left out where there is a key. Query head h uses KV head h / (heads / kv_heads). Unless
 * `value_size` is 0, the heads of value and out have that even size v < d, there are no gates, and
 * a slot is as long as for a head size of (d + v) / 2.
 *
 * 1. Where a norm is given, each query or key head is RMS-normalised and multiplied by it.
 * 2. Pair i of each query and key head, for i < r, is turned by position * frequencies[i]. Pairs
 *    are (i, i + r) when `rotary_halves` is 1, and (2i, 2i + 1) when it is 0. Unless `rotary_gain`
 *    is 0, those pairs are multiplied by it. Unless `query_growth` is 0, the whole query is
 *    multiplied by 1 + `query_growth` * ln(1 + floor(position / `growth_period`)).
 * 3. Every token's key and value are stored in its slot. Where both are absent, an earlier
 *    operation has stored them.
 * 4. out = softmax(`scale` * query . keys) . values, over the slots that the token sees. A head's
 *    sink takes part in the softmax as one more scaled score, whose value is zero. With a
 *    selection, which rules out a window, the token sees only the slots that its row lists: some
 *    of those that it would see otherwise, in rising order, and then -1 up to the row's end. When
 *    `head_selections` is 1, a row is such a list for each KV head, all of one length.
 * 5. When `gated` is 1, each query head is followed by d gates, and out is multiplied by their
 *    sigmoid.
 *
 * Query, key and value may be overwritten. `slot_bound` is at least first_slot + token_count of
 * every segment, and is rounded up so that runs repeat. Slots that no token sees may hold NaN. */
#define SPW_ATTENTION "attention"
enum {
  SPW_ATTENTION_OUT,         /* F32 [T, heads * d] */
  SPW_ATTENTION_QUERY,       /* F32 [T, heads * d], or twice as wide when gated */
  SPW_ATTENTION_KEY,         /* optional F32 [T, kv_heads * d] */
  SPW_ATTENTION_VALUE,       /* optional F32 [T, kv_heads * d] */
  SPW_ATTENTION_CACHE,       /* KV_* [most pages, SPW_PAGE_SLOTS]; data and stride align to 16 */
  SPW_ATTENTION_POSITIONS,   /* I32 [T, 1] */
  SPW_ATTENTION_SEGMENTS,    /* I32 [segments, 8]: spw_segment, in the order of their tokens */
  SPW_ATTENTION_TABLES,      /* I32 [at most this many, 1]: the page lists and masks */
  SPW_ATTENTION_FREQUENCIES, /* F32 [1, r], 2r <= d */
  SPW_ATTENTION_QUERY_NORM,  /* optional F32 [1, d] */
  SPW_ATTENTION_KEY_NORM,    /* optional F32 [1, d] */
  SPW_ATTENTION_SINKS,       /* optional F32 [1, heads] */
  SPW_ATTENTION_SELECTION    /* optional I32 [T, k] */
};

#define SPW_PAGE_SLOTS 64

/* The tokens that one sequence has in a pass. Token first_token + i takes the sequence's slot
 * first_slot + i. Slot s is entry s % SPW_PAGE_SLOTS of page tables[pages + s / SPW_PAGE_SLOTS].
 *
 * A token sees no slot after its own. Of the others it sees all below `tree_slot`, and slot
 * tree_slot + b if bit b % 32 of tables[masks + i * mask_words + b / 32] is set: its ancestors and
 * itself. For a plain chain, `tree_slot` is INT32_MAX and `mask_words` is 0.
 *
 * Unless `window` is 0, it sees of the slots below `tree_slot` only those above its position less
 * `window`; the masks already allow for the window. A listed page whose slots none of the segment's
 * tokens sees is readable, but may be anyone's. */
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

/* Gated DeltaNet, with attributes `key_size` (a), `value_size` (b), `epsilon` and `tiled_heads`.
 * A row of `mixed` has c = 2 * key_heads * a + heads * b channels: the queries, keys and values.
 * Head h uses query and key head h % key_heads when `tiled_heads` is 1, and otherwise
 * h / (heads / key_heads). For each token of a sequence in turn:
 *
 * 1. Each channel becomes silu(sum over i of taps[channel, i] * its value w - 1 - i tokens ago),
 *    with zeros before the sequence's start.
 * 2. Each query and key head is divided by sqrt(sum(x^2) + `key_epsilon`), and a query by sqrt(a)
 *    too. Where `key_epsilon` is 0, `epsilon` stands for it.
 * 3. Each head's memory S [a, b], at first zero, is multiplied by exp(rates[h] * softplus(x)), with
 *    x = decay + decay_bias. Unless `decay_floor` is 0, it is multiplied by
 *    exp(`decay_floor` * sigmoid(-rates[h] * x)) instead. There is an x for each head, or for each
 *    row of each head's memory, as in Kimi Delta Attention (KDA).
 * 4. S += key * (value - key . S) * sigmoid(strength[t, h]), as an outer product.
 * 5. With o = query . S: out = o / sqrt(mean(o^2) + `epsilon`) * norm * silu(gate), or
 *    * sigmoid(gate) when `sigmoid_gate` is 1. */
#define SPW_DELTA_NET "delta_net"
enum {
  SPW_DELTA_OUT,        /* F32 [T, heads * b] */
  SPW_DELTA_MIXED,      /* F32 [T, c] */
  SPW_DELTA_GATE,       /* F32 [T, heads * b] */
  SPW_DELTA_DECAY,      /* F32 [T, heads], or [T, heads * a] */
  SPW_DELTA_STRENGTH,   /* F32 [T, heads] */
  SPW_DELTA_STATES,     /* F32 [most states, spw_decaying_state_floats], aligned to 16 */
  SPW_DELTA_SEGMENTS,   /* I32 [segments, 8]: spw_delta_segment, in the order of their tokens */
  SPW_DELTA_TAPS,       /* F32 [c, w], dense, with 2 <= w <= 8 */
  SPW_DELTA_RATES,      /* F32 [1, heads] */
  SPW_DELTA_DECAY_BIAS, /* F32 [1, as wide as decay] */
  SPW_DELTA_NORM        /* F32 [1, b] */
};

#define SPW_MOST_LOGGED 16

/* A memory cannot forget a token, so a state is a settled part and a log: the inputs of up to
 * SPW_MOST_LOGGED later tokens, which may yet be dropped. Its layout is the kernel set's own.
 *
 * The segment goes on from the settled part of state `source`, or from the start if that is -1:
 * first through the `logged` first entries of its log, which give no output, and then through its
 * own tokens. Of these logged + token_count, the first `settled` make the settled part of state
 * `target`, and the rest its log. Unless `snapshot` is -1, that state gets the settled part as it
 * is after the first `snapshot_after` of them, where 1 <= snapshot_after <= settled.
 *
 * `target` may be `source`. Otherwise no state that a segment writes is named twice in the pass. */
typedef struct spw_delta_segment {
  int32_t first_token;
  int32_t token_count;
  int32_t source;
  int32_t target;
  int32_t logged;
  int32_t settled;
  int32_t snapshot;
  int32_t snapshot_after;
} spw_delta_segment;

/* With one decay for each head. */
static inline uint64_t spw_delta_state_floats(uint64_t channels, uint64_t taps, uint64_t heads,
                                              uint64_t key_size, uint64_t value_size) {
  const uint64_t settled = heads * key_size * value_size + (taps - 1) * channels;
  return (settled + SPW_MOST_LOGGED * (channels + 2 * heads) + 3) / 4 * 4;
}

/* With `decays` in all, which the log has too. */
static inline uint64_t spw_decaying_state_floats(uint64_t channels, uint64_t taps, uint64_t heads,
                                                 uint64_t key_size, uint64_t value_size,
                                                 uint64_t decays) {
  return spw_delta_state_floats(channels, taps, heads, key_size, value_size) +
         SPW_MOST_LOGGED * (decays - heads);
}

#ifdef __cplusplus
}
#endif
#endif
