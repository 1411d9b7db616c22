/* Operations on a residual of several streams (hyper-connections), in the terms of operations.h.
 *
 * S streams of n columns are F32 [T, S * n], one stream after the other. */
#ifndef SPILLWAY_STREAM_OPERATIONS_H
#define SPILLWAY_STREAM_OPERATIONS_H

#include "spillway/operations.h"

#define SPW_MOST_STREAMS 8

/* out = the sum of the streams, each multiplied by sigmoid(`scale` * gate + bias) + `epsilon`.
 * Without gates it is their mean. */
#define SPW_READ_STREAMS "read_streams"
enum {
  SPW_READ_OUT,   /* F32 [T, n] */
  SPW_READ_IN,    /* F32 [T, S * n] */
  SPW_READ_GATES, /* optional F32 [T, S], or [T, S * n] with one for each element */
  SPW_READ_BIAS   /* optional F32 [1, S] */
};

/* Adds a block's result to the streams, in place. Without gates, each stream becomes `in` and what
 * it held is not read. Otherwise
 *
 *   stream s = 2 * sigmoid(`scale` * gate[s] + bias[s]) * in + the sum over r of M[r, s] * stream r
 *
 * Without mixes, M is the identity. With them it is made nearly doubly stochastic (Sinkhorn-Knopp):
 *
 * 1. Row r of M = softmax(`mix_scale` * mixes + mix_bias, over columns r * S to r * S + S - 1),
 *    plus `epsilon`.
 * 2. Each column is divided by its sum plus `epsilon`.
 * 3. `iterations` - 1 more times, the rows and then the columns are divided in that way. */
#define SPW_WRITE_STREAMS "write_streams"
enum {
  SPW_WRITE_OUT,     /* F32 [T, S * n] */
  SPW_WRITE_IN,      /* F32 [T, n] */
  SPW_WRITE_GATES,   /* optional F32 [T, S] */
  SPW_WRITE_BIAS,    /* optional F32 [1, S] */
  SPW_WRITE_MIXES,   /* optional F32 [T, S * S], only with gates */
  SPW_WRITE_MIX_BIAS /* optional F32 [1, S * S] */
};

/* Gives each stream as much of a value as its key matches its query. With
 * g = key . query / sqrt(n) over the stream's columns,
 *
 *   out's stream = sigmoid(sign(g) * sqrt(max(|g|, 1e-6))) * value
 *
 * `out` may be the very same matrix as `key`. */
#define SPW_MATCH_STREAMS "match_streams"
enum {
  SPW_MATCH_OUT,   /* F32 [T, S * n] */
  SPW_MATCH_KEY,   /* F32 [T, S * n] */
  SPW_MATCH_QUERY, /* F32 [T, S * n] */
  SPW_MATCH_VALUE  /* F32 [T, n] */
};

/* A causal convolution of each channel, with `dilation` from 1 to 8. To out is added
 * silu(sum over i of taps[channel, i] * in, as it was (w - 1 - i) * `dilation` tokens ago), with
 * zeros before the sequence's start. States and segments work as those of `delta_net` do. */
#define SPW_CONVOLVE "convolve"
enum {
  SPW_CONVOLVE_OUT,      /* F32 [T, c] */
  SPW_CONVOLVE_IN,       /* F32 [T, c] */
  SPW_CONVOLVE_STATES,   /* F32 [most states, spw_convolution_state_floats], aligned to 16 */
  SPW_CONVOLVE_SEGMENTS, /* I32 [segments, 8]: spw_delta_segment */
  SPW_CONVOLVE_TAPS      /* F32 [c, w], dense, with 2 <= w <= 8 */
};

static inline uint64_t spw_convolution_state_floats(uint64_t channels, uint64_t taps,
                                                    uint64_t dilation) {
  return (((taps - 1) * dilation + SPW_MOST_LOGGED) * channels + 3) / 4 * 4;
}

#endif
