// The paged cache, and which slots a token sees.
//
// A slot is 2 * kv_heads parts, keys first, and then a scale for each part. An element stands for
// its value times that scale. A slot of latent attention is one part and its scale.
#pragma once

#include <cfloat>

#include "segments.cuh"

namespace spw::cuda {

inline constexpr float log2_e = 1.4426950408889634F;
// No scale is smaller, so that its inverse can be summed.
inline constexpr float least_scale = 0x1p-60F;

// The scale of 16-bit elements with these largest `magnitude_bits`. It is a power of two, which
// adds no rounding.
__device__ __forceinline__ float half_scale(unsigned largest) {
  return max(__uint_as_float(largest & 0x7f800000U) * 0x1p-10F, least_scale);
}

// Without `Uneven`, values must be as large as keys. That spares the flash kernel registers.
template <bool Uneven = true>
__device__ __forceinline__ int part_offset(const AttentionJob& job, int part) {
  const int spared = Uneven ? max(part - job.kv_heads, 0) * (job.head_size - job.value_size) : 0;
  return (part * job.head_size - spared) * (job.eight_bits ? 1 : 2);
}

template <bool Uneven = true>
__device__ __forceinline__ int scale_offset(const AttentionJob& job, int part) {
  const int end = part_offset<Uneven>(job, 2 * job.kv_heads);
  // Parts of 8 bits may end halfway through a word.
  return (Uneven ? end + (end & 2) : end) + part * 4;
}

template <class Job>
__device__ __forceinline__ char* slot_address(const Job& job, const spw_segment& segment,
                                              unsigned slot) {
  return job.pages[job.tables[segment.pages + slot / SPW_PAGE_SLOTS]] +
         slot % SPW_PAGE_SLOTS * job.slot_bytes;
}

// Where the vector of the pool with that number starts.
template <class Job>
__device__ __forceinline__ char* entry_address(const Job& job, const spw_segment& segment,
                                               int entry) {
  return slot_address(job, segment, (entry + 1) * job.pool - min(job.pool, SPW_PAGE_SLOTS));
}

// The window hides the slots below this one from the segment's token `i`.
__device__ __forceinline__ int oldest_slot(const AttentionJob& job, const spw_segment& segment,
                                           int i) {
  if (job.window == 0) return 0;
  const int oldest = *job.positions[segment.first_token + i] - job.window + 1;
  return max(0, min(oldest, min(segment.tree_slot, segment.first_slot + i)));
}

// Bit b says whether the segment's token `i`, with that `oldest_slot`, sees slot first + b.
template <class Job>
__device__ __forceinline__ unsigned seen_slots(const Job& job, const spw_segment& segment, int i,
                                               int oldest, int first) {
  const int count = segment.first_slot + i + 1 - first;
  const int hidden = max(oldest - first, 0);
  if (count <= 0 || hidden >= 32) return 0;
  const unsigned causal = (count >= 32 ? ~0U : (1U << count) - 1) & ~0U << hidden;
  const int bit = first - segment.tree_slot;
  if (bit <= -32) return causal;
  const int32_t* mask = job.tables + segment.masks + int64_t{i} * segment.mask_words;
  const auto word = [&](int at) -> unsigned {
    return at < 0 ? ~0U : at < segment.mask_words ? mask[at] : 0;
  };
  return causal & __funnelshift_r(word(bit >> 5), word((bit >> 5) + 1), bit & 31);
}

// What a head's sink adds to the sum of weights that are 2^(score - top).
__device__ __forceinline__ float sink_weight(const AttentionJob& job, int head, float top) {
  return job.sinks == nullptr ? 0 : exp2f(job.sinks[head] * log2_e - top);
}

__device__ __forceinline__ float* query_head(const AttentionJob& job, int token, int head) {
  return job.query[token] + head * job.head_size * (job.gated ? 2 : 1);
}

// The factor of one element of a gated head's output.
__device__ __forceinline__ float output_gate(const AttentionJob& job, int token, int head, int at) {
  return __fdividef(1, 1 + __expf(-query_head(job, token, head)[job.head_size + at]));
}

inline constexpr int most_flash_size = 512;
// The tensor cores take these sizes.
bool flash_takes(const AttentionJob& job);
// How many parts the slots are split into, at most `most_splits`. With more than one, the partial
// results have at most `most_partial_rows` rows.
int flash_splits(const Gpu& gpu, const AttentionJob& job);
inline constexpr int most_splits = 64;
uint64_t most_partial_rows(const Gpu& gpu, const AttentionJob& job);
void launch_flash(Launcher& launcher, const AttentionJob& job);

}  // namespace spw::cuda
