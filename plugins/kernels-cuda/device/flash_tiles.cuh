// The shared memory of the flash kernel, and how slots get there.
#pragma once

#include <algorithm>

#include "cache.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda {

inline constexpr int flash_warps = 4;
inline constexpr int flash_threads = flash_warps * warp_lanes;

// F16 [Height, Width] in chunks of 8, shuffled so that 8 rows of one column use all the banks.
template <int Height, int Width>
struct HalfTile {
  static constexpr int chunks = Width / 8;
  static constexpr int step = flash_threads / chunks;  // between the rows of one thread

  __device__ uint4* at(int row, int chunk) { return &data[row][chunk ^ (row & 7)]; }

  // Calls `visit(row, chunk)` for this thread's chunks.
  template <class Visitor>
  __device__ __forceinline__ static void for_own(Visitor visit) {
#pragma unroll
    for (int i = 0; i < Height / step; ++i)
      visit(i * step + threadIdx.x / chunks, threadIdx.x % chunks);
  }

  // Starts to load one part of `count` slots, of that size. The rest of the tile is zero.
  template <bool Uneven>
  __device__ __forceinline__ void fetch(const AttentionJob& job, const char* slots, int part,
                                        int size, int count) {
    const int own_row = threadIdx.x / chunks;
    const int own_chunk = threadIdx.x % chunks;
    const int rows_left = own_chunk * 8 < size ? count - own_row : 0;
    const auto copy = [&](auto vector) {
      const char* from = slots + (part_offset<Uneven>(job, part) + own_row * job.slot_bytes +
                                  own_chunk * int{sizeof vector});
#pragma unroll
      for (int ahead = 0; ahead < Height; ahead += step, from += step * job.slot_bytes) {
        start_copy<decltype(vector)>(at(own_row + ahead, own_chunk), from, ahead < rows_left);
      }
    };
    if (job.eight_bits) {
      copy(uint2{});
    } else {
      copy(uint4{});
    }
  }

  // Each thread turns the bytes that it fetched into F16.
  __device__ __forceinline__ void widen() {
    for_own([&](int row, int chunk) { widen_bytes(at(row, chunk)); });
  }

  // A slot that no token sees may hold NaN, which a weight of 0 would not remove.
  __device__ __forceinline__ void clear_non_finite() {
    for_own([&](int row, int chunk) {
      const auto clear = [](unsigned pair) {
        return pair & __vcmpne2(pair & 0x7c007c00U, 0x7c007c00U);
      };
      uint4& halves = *at(row, chunk);
      halves = {clear(halves.x), clear(halves.y), clear(halves.z), clear(halves.w)};
    });
  }

  uint4 data[Height][chunks];
};

// What decides which slots a row sees. There is no room for it in the registers.
struct RowLimits {
  unsigned token : 7;  // counted from the block's first
  unsigned oldest_slot : slot_bits;
};

// `Width` is the padded head size, and each warp has `Strips` strips of 16 query rows. Where a
// strip's output is too wide for a warp's registers, `Sides` warps score it and share its columns.
// With a smaller `ValueWidth`, values have a size of their own.
template <int Width, int Strips, int Sides, int ValueWidth = Width>
struct FlashTiles {
  static constexpr bool uneven = ValueWidth != Width;
  static constexpr int rows = flash_warps / Sides * Strips * 16;
  static constexpr int slots = std::min(rows, Width > 128 ? 32 : 64);

  __device__ static int value_size(const AttentionJob& job) {
    return uneven ? job.value_size : job.head_size;
  }

  HalfTile<rows, Width> queries;
  HalfTile<slots, Width> keys;
  HalfTile<slots, ValueWidth> values;
  float key_scales[slots];
  float value_logs[slots];  // of the values' scales
  float value_inverses[slots];
  RowLimits limits[rows];
};
// Two blocks, and the KiB that the driver adds to each, fit the 100 KiB of a consumer card.
static_assert(sizeof(FlashTiles<128, 1, 1>) <= 49 * 1024);

}  // namespace spw::cuda
