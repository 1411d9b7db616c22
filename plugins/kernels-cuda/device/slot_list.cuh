// For the attention kernels that take one token at a time: the slots that it sees, as a list, and
// where a head finds its key and value in them.
#pragma once

#include "cache.cuh"

namespace spw::cuda {

// Tokens have different selections, and one token's latent heads are rows enough for a block.
inline bool gathers(const AttentionJob& job) { return job.latent || job.selection_size > 0; }

// The columns of a latent head's query that are turned.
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

// Places from `oldest` to `end`: those of the token's selection, or else the slots themselves. In
// compressed attention they are the window, and then the entries or their selection.
struct SlotList {
  __device__ int own_slot() const { return segment.first_slot + token - segment.first_token; }

  // Null for a place that the token does not see. An operation writes the selection.
  __device__ __forceinline__ const char* address(const AttentionJob& job, int place) const {
    if (place >= end) return nullptr;
    if (job.compressed) {
      const int far = place - min(job.window, own_slot() + 1);
      if (far < 0) return slot_address(job, segment, own_slot() + 1 + far);
      const int entry = job.selection_size > 0 ? selection[far] : far;
      return entry < 0 ? nullptr : entry_address(job.entries, segment, entry);
    }
    int slot = place;
    if (job.selection_size > 0) {
      slot = selection[place];
    } else if ((seen_slots(job, segment, token - segment.first_token, oldest, place) & 1) == 0) {
      slot = -1;
    }
    return slot < 0 ? nullptr : slot_address(job, segment, slot);
  }

  spw_segment segment;
  const int32_t* selection;
  int token;
  int oldest;
  int end;
};

// The `end` of a token that has so many slots up to its own.
__host__ __device__ inline int list_end(const AttentionJob& job, int slots) {
  const auto selected = [&](int count) {
    return job.selection_size > 0 && job.selection_size < count ? job.selection_size : count;
  };
  if (!job.compressed) return selected(slots);
  const int window = job.window < slots ? job.window : slots;
  return window + selected(job.entries.pool > 0 ? slots / job.entries.pool : 0);
}

// The whole warp calls this.
__device__ __forceinline__ SlotList slot_list(const AttentionJob& job, int token, int kv_head) {
  const spw_segment segment = segment_of_token(job, token);
  const int i = token - segment.first_token;
  return {segment, job.selection[token] + kv_head * job.selection_step, token,
          job.compressed ? 0 : oldest_slot(job, segment, i),
          list_end(job, segment.first_slot + i + 1)};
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
