// For the attention kernels that take one token at a time: the slots that it sees, as a list, and
// where a head finds its key and value in them.
#pragma once

#include "cache.cuh"

namespace spw::cuda {

// Tokens have different selections, and one token's latent heads are rows enough for a block.
inline bool gathers(const AttentionJob& job) { return job.latent || job.selection_size > 0; }

__host__ __device__ inline int key_size(const AttentionJob& job) {
  return job.head_size + (job.latent ? 2 * job.rotary_pairs : 0);
}

// The columns of a latent head's query beyond `head_size`.
__device__ __forceinline__ float* rotary_query(const AttentionJob& job, int token, int head) {
  return job.rotary_queries[token] + (head + 1) * job.rotary_head_size - 2 * job.rotary_pairs;
}

// A key or a value, as offsets in a slot.
struct SlotPart {
  __device__ SlotPart(const AttentionJob& job, int part)
      : start(job.latent ? 0 : part_offset(job, part)),
        scale_start(job.latent ? 2 * key_size(job) : scale_offset(job, part)) {}
  __device__ float scale(const char* slot) const {
    return *reinterpret_cast<const float*>(slot + scale_start);
  }

  int start;
  int scale_start;
};

// Entries from `oldest` to `end`: those of the token's selection, or else the slots themselves.
struct SlotList {
  // Null for an entry that the token does not see. An operation writes the selection.
  __device__ __forceinline__ const char* address(const AttentionJob& job, int entry) const {
    if (entry >= end) return nullptr;
    int slot = entry;
    if (job.selection_size > 0) {
      slot = job.selection[token][entry];
    } else if ((seen_slots(job, segment, token - segment.first_token, oldest, entry) & 1) == 0) {
      slot = -1;
    }
    return slot < 0 ? nullptr : slot_address(job, segment, slot);
  }

  spw_segment segment;
  int token;
  int oldest;
  int end;
};

// The whole warp calls this.
__device__ __forceinline__ SlotList slot_list(const AttentionJob& job, int token) {
  const spw_segment segment = segment_of_token(job, token);
  const int i = token - segment.first_token;
  const int slots = segment.first_slot + i + 1;
  return {segment, token, oldest_slot(job, segment, i),
          job.selection_size > 0 ? min(slots, job.selection_size) : slots};
}

// The tensor cores take these sizes.
bool gathered_takes(const AttentionJob& job);
// As `flash_splits`. With more than one, there are at most `most_gathered_rows` partial rows.
int gathered_splits(const Gpu& gpu, const AttentionJob& job);
uint64_t most_gathered_rows(const Gpu& gpu);
void launch_gathered(Launcher& launcher, const AttentionJob& job);

// Takes any job, slowly.
void launch_plain(Launcher& launcher, const AttentionJob& job);

}  // namespace spw::cuda
