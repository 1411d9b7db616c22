// The product of 128 rows of quantised weights with up to 128 tokens, on the 8-bit tensor cores. A
// block goes along the rows in steps: it unpacks the weights into shared memory as signed bytes
// with scales, copies the tokens beside them, and multiplies. Only the unpacking knows the format.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "pieces.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda::int8 {

inline constexpr int block_threads = 256;
inline constexpr int half_threads = block_threads / 2;
inline constexpr int half_rows = 64;
inline constexpr int tile_rows = 2 * half_rows;
inline constexpr int strip = 16;  // the rows of a product, and the tokens of two
inline constexpr int step_groups = Int8Step::columns / group_weights;
inline constexpr int steps_prefetched = 3;

// A tile is 16, 32, 64, 96 or 128 tokens wide.
__host__ __device__ constexpr int strips_for(int tokens) {
  return tokens <= strip ? 1 : 2 * units_for(tokens, 2 * strip);
}

// A row and a token in shared memory. Each is an odd number of 16-byte vectors long, so that eight
// of them meet in no bank. The odd one says where they come from, which spares the registers.
struct alignas(16) RowSource {
  const char* weights;
  unsigned bytes;
  uint16_t step_bytes;
  uint16_t type;
};
struct RowStep {
  uint4 quants[step_groups];
  float2 scales[step_groups];  // and offsets
  RowSource source;
};
struct TokenStep {
  Int8Step step;
  const Int8Step* source;  // of its first step
};
static_assert(sizeof(RowStep) % 32 == 16 && sizeof(TokenStep) % 32 == 16);

// What the multiplication must heed. Rows of a plainer format may go with any.
struct Scaling {
  bool by_16 = false;
  bool offsets = false;
};

inline Scaling scaling_of(std::initializer_list<int32_t> types) {
  Scaling scaling;
  for (const int32_t type : types) {
    scaling.by_16 |= !ScaledBy32::has(type);
    with_format(type, [&]<class Block>(const Block&) {
      // A format without offsets says so with a static function.
      if constexpr (Block::quantised) {
        scaling.offsets |= std::is_member_function_pointer_v<decltype(&Block::offset)>;
      }
    });
  }
  return scaling;
}

struct Product {
  unsigned columns;
  unsigned in_rows;  // from one step of a token to the next
  int strips;        // of tokens
  unsigned first_step;
  unsigned end_step;
  Scaling scaling;
};

// An integer sum that starts from the bits of this float stays a float, larger by the sum. Taking
// it off again is part of the scaling, and exact, as no weight's scale has over 22 significant
// bits. That saves a conversion for every sum.
inline constexpr float dot_bias = 0x1.8p23F;

// The tokens follow it.
struct SharedTile {
  RowStep rows[tile_rows];
  int4 dot_biases;  // as constants, they would be moved into registers again for every product
  Product product;

  __device__ TokenStep* tokens() { return reinterpret_cast<TokenStep*>(this + 1); }
};

constexpr size_t shared_bytes(int strips) {
  return sizeof(SharedTile) + strips * strip * sizeof(TokenStep);
}

__device__ __forceinline__ SharedTile& shared_tile() {
  extern __shared__ uint4 int8_tile[];
  return *reinterpret_cast<SharedTile*>(int8_tile);
}

// The compiler cannot see through this, so it keeps nothing that follows from the value in
// registers until it is needed.
__device__ __forceinline__ unsigned concealed(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Eight neighbouring lanes take the same piece of eight rows. `thread` counts within the half.
// Reads beyond a row repeat its last columns, which are not multiplied.
template <class Block>
__device__ __forceinline__ void unpack(RowStep* rows, unsigned columns, unsigned step,
                                       unsigned thread) {
  using P = Piece<Block>;
  constexpr int row_pieces = step_groups / P::size;
  constexpr int turn_rows = half_threads / row_pieces;
  const unsigned row = thread / (8 * row_pieces) * 8 + thread % 8;
  const unsigned part = thread / 8 % row_pieces;
  const unsigned index = min(step * row_pieces + part, columns / (P::size * group_weights) - 1);
  const auto store = [&](const P& piece, RowStep& to) {
    const auto scales = [&](int i) {
      return float2{piece.groups[i].scale, P::zero != 0 ? 0 : piece.groups[i].offset};
    };
#pragma unroll
    for (int i = 0; i < P::size; ++i) {
      const unsigned group = P::group_of(part, i);
      // Takes `zero` from each byte, with no borrow from the next.
      const auto centred = [&](int at) {
        const unsigned word = piece.groups[i].quants.words[at];
        return P::zero != 0 ? (word + (128 - P::zero) * 0x01010101U) ^ 0x80808080U : word;
      };
      to.quants[group] = {centred(0), centred(1), centred(2), centred(3)};
      if constexpr (P::interleaved) {
        to.scales[group] = scales(i);
      } else if (i % 2 == 1) {
        *reinterpret_cast<float4*>(to.scales + group - 1) = {scales(i - 1).x, scales(i - 1).y,
                                                             scales(i).x, scales(i).y};
      }
    }
  };
  const auto load = [&](const RowStep& from) {
    const char* weights = from.source.weights;
    __builtin_assume(__isGlobal(weights));
    return P(weights, index);
  };
  const P piece = load(rows[row]);
  if constexpr (turn_rows < half_rows) store(load(rows[row + turn_rows]), rows[row + turn_rows]);
  store(piece, rows[row]);
}

// A warp has the same strip of rows in both halves, and one half of each strip of tokens. These are
// the row within its half and the token of a lane's sums[token strip][half][i].
template <int Strips>
using Sums = float[Strips][2][4];

__device__ __forceinline__ int sum_row(int i) {
  return threadIdx.x % half_threads / warp_lanes * strip + i / 2 * 8 + threadIdx.x % warp_lanes / 4;
}
__device__ __forceinline__ int sum_token(int token_strip, int i) {
  return token_strip * strip + threadIdx.x / half_threads * 8 + threadIdx.x % 4 * 2 + i % 2;
}

// Multiplies the first `groups` of a step. Each turn takes the `Span` groups that share a scale.
template <int Span, bool Offsets, int MostStrips>
__device__ __forceinline__ void multiply(Sums<MostStrips>& sums, unsigned thread, int groups,
                                         int strips) {
  const unsigned lane = thread % warp_lanes;
  const RowStep* rows = shared_tile().rows + thread % half_threads / warp_lanes * strip;
  const TokenStep* tokens = shared_tile().tokens() + thread / half_threads * 8;
  const int4 start = shared_tile().dot_biases;
  const unsigned row_address = shared_address(rows[lane % strip].quants + lane / strip % Span);
  const unsigned token_address = shared_address(tokens[lane % 8].step.words + lane / 8 % Span * 4);
#pragma unroll 1
  for (int group = 0; group < groups; group += Span) {
    unsigned a[2][2 * Span];
    float2 row_scales[2][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      load_matrices(a[half],
                    row_address + half * half_rows * sizeof(RowStep) + group * group_weights);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        row_scales[half][i] = rows[half * half_rows + i * 8 + lane / 4].scales[group];
      }
    }
#pragma unroll
    for (int n = 0; n < MostStrips; ++n) {
      // These branches also keep the compiler from starting more products than registers can hold.
      if (n > 0 && strips_for(n * strip) == n && n >= strips) break;
      unsigned b[Span];
      load_matrices(b, token_address + n * strip * sizeof(TokenStep) + group * group_weights);
      const TokenStep* own = tokens + n * strip + lane % 4 * 2;
      float2 token_scales[2] = {own[0].step.scales[group / 2], own[1].step.scales[group / 2]};
      if constexpr (Span == 1 && Offsets) {
        // The sums of 16 activations are their products with ones.
        const unsigned ones[2] = {0x01010101U, 0x01010101U};
        const int4 dots = multiply_bytes(ones, b, start);
        token_scales[0].y = token_scales[0].x * (__int_as_float(dots.x) - dot_bias);
        token_scales[1].y = token_scales[1].x * (__int_as_float(dots.y) - dot_bias);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int4 four = multiply_bytes(a[half], b, start);
        const int dots[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float2 row = row_scales[half][i / 2];
          float& sum = sums[n][half][i];
          sum = fmaf(fmaf(__int_as_float(dots[i]), row.x, -dot_bias * row.x), token_scales[i % 2].x,
                     sum);
          if constexpr (Offsets) sum = fmaf(-row.y, token_scales[i % 2].y, sum);
        }
      }
    }
  }
}

#if __CUDA_ARCH__ >= 800
// Takes a step's offsets times the sums of its activations from `sums`, in one product for all
// four blocks. Both factors are split into two BF16 values, which keep 16 bits between them.
template <int MostStrips>
__device__ __forceinline__ void subtract_offsets(Sums<MostStrips>& sums, unsigned thread,
                                                 int groups, int strips) {
  const unsigned lane = thread % warp_lanes;
  const RowStep* rows = shared_tile().rows + thread % half_threads / warp_lanes * strip + lane / 4;
  const TokenStep* tokens = shared_tile().tokens() + thread / half_threads * 8 + lane / 4;
  const unsigned block = lane % 4;
  const auto parts = [&](float value) {
    if (2 * block >= groups) value = 0;
    const float high = __uint_as_float(__float_as_uint(value) & 0xffff0000U);
    return bf16_pair(high, value - high);
  };
  unsigned a[2][4];
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const unsigned both = parts(-rows[r / 2 * half_rows + r % 2 * 8].scales[2 * block].y);
    a[r / 2][r % 2] = both;
    a[r / 2][r % 2 + 2] = __byte_perm(both, 0, 0x1032);
  }
#pragma unroll
  for (int n = 0; n < MostStrips; ++n) {
    if (n >= strips) break;
    const unsigned b = parts(tokens[n * strip].step.scales[block].y);
    multiply_add_bf16(sums[n][0], a[0], b, b);
    multiply_add_bf16(sums[n][1], a[1], b, b);
  }
}
#endif

template <int MostStrips>
__device__ __forceinline__ void multiply_step(Sums<MostStrips>& sums, unsigned thread, int groups,
                                              int strips, Scaling scaling) {
  if (scaling.by_16 && scaling.offsets) {
    multiply<1, true>(sums, concealed(thread), groups, strips);
  } else if (scaling.by_16) {
    multiply<1, false>(sums, concealed(thread), groups, strips);
  } else {
#if __CUDA_ARCH__ >= 800
    if (scaling.offsets) subtract_offsets(sums, concealed(thread), groups, strips);
#else
    if (scaling.offsets) return multiply<2, true>(sums, concealed(thread), groups, strips);
#endif
    multiply<2, false>(sums, concealed(thread), groups, strips);
  }
}

// Neighbouring lanes take neighbouring vectors, so that a warp asks for whole lines.
template <int MostStrips>
__device__ __forceinline__ void copy_tokens(unsigned thread, unsigned count, uint64_t skipped) {
  constexpr unsigned token_vectors = sizeof(Int8Step) / sizeof(uint4);
  constexpr int turns = units_for(MostStrips * strip * token_vectors, block_threads);
  TokenStep* tokens = shared_tile().tokens();
  const Int8Step* sources[turns];
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    sources[turn] = tokens[min((turn * block_threads + thread) / token_vectors, count - 1)].source;
  }
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    const unsigned token = (turn * block_threads + thread) / token_vectors;
    const unsigned vector = (turn * block_threads + thread) % token_vectors;
    if (token >= count) continue;
    start_copy<uint4>(reinterpret_cast<uint4*>(&tokens[token].step) + vector,
                      reinterpret_cast<const uint4*>(sources[turn] + skipped) + vector, true);
  }
}

// Asks for a step's weights, so that they are in the L2 cache by their turn. Two threads share a
// row.
__device__ __forceinline__ void prefetch_step(const RowSource& row, unsigned step,
                                              unsigned thread) {
  const unsigned at = step * row.step_bytes + thread % 2 * (row.step_bytes / 2);
  if (at < row.bytes) prefetch_line(row.weights + at);
}

// Row `source_row()` of this thread's half comes from `source`.
__device__ __forceinline__ int source_row() { return threadIdx.x % half_threads / 2; }
__device__ __forceinline__ void start_row(const RowSource& source, unsigned first_step) {
#pragma unroll
  for (int i = 0; i < steps_prefetched; ++i) prefetch_step(source, first_step + i, threadIdx.x);
  if (threadIdx.x % 2 == 0) shared_tile().rows[threadIdx.x / 2].source = source;
}

// All rows, and the tokens of all strips, have been given their sources.
template <int MostStrips>
__device__ __forceinline__ void add_product(Sums<MostStrips>& sums, const Product& given) {
  RowStep* rows = shared_tile().rows;
  if (threadIdx.x == 0) {
    const int bits = __float_as_uint(dot_bias);
    shared_tile().dot_biases = {bits, bits, bits, bits};
    shared_tile().product = given;
  }
  const Product& product = shared_tile().product;
  unsigned step = given.first_step;
#pragma unroll 1
  do {
    const unsigned thread = concealed(threadIdx.x);
    __syncthreads();
    const RowSource source = rows[thread / 2].source;
    copy_tokens<MostStrips>(thread, product.strips * strip, uint64_t{step} * product.in_rows);
    prefetch_step(source, step + steps_prefetched, thread);
    visit_format(Formats{}, source.type, [&](auto tag) {
      using Block = typename decltype(tag)::Type;
      if constexpr (Block::quantised) {
        unpack<Block>(rows + thread / half_threads * half_rows, product.columns, step,
                      thread % half_threads);
      }
    });
    finish_copies();
    __syncthreads();
    const int groups = min(product.columns / group_weights - step * step_groups, step_groups);
    multiply_step(sums, thread, groups, product.strips, product.scaling);
  } while (++step < product.end_step);
}

}  // namespace spw::cuda::int8
