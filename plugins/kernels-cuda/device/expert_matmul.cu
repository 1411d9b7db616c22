// Experts of many tokens. A block takes a group and 128 rows of its expert, and goes along them in
// steps: it decodes the weights into shared memory as BF16, which has the range of F32, gathers the
// group's activations beside them, and multiplies. Only the decoding knows the format.
#include "curves.cuh"
#include "expert_jobs.hpp"
#include "pieces.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda {
namespace {

constexpr int block_threads = 256;
constexpr int half_threads = block_threads / 2;
constexpr int half_rows = 64;
constexpr int step_columns = 128;
constexpr int step_vectors = step_columns / 8;  // of 8 BF16 values
constexpr int strip = 16;                       // rows or pairs that `load_matrices` reads at once
constexpr int group_strips = PairGroup::most_pairs / strip;
constexpr int warp_octets = PairGroup::most_pairs / 2 / 8;

using Sums = float[2][warp_octets][4];

// Where a vector of a row lies in shared memory. Neither eight rows of one vector nor the pieces
// of neighbouring lanes meet in a bank.
__device__ __forceinline__ unsigned place_of(unsigned row, unsigned vector) {
  return row * step_vectors +
         (vector ^ (vector >> 2 & 2) ^ (row & 1) ^ (row << 1 & 4) ^ (row >> 1 & 2));
}

// The rows of one half of a block. Reads beyond the matrix repeat its last row or its last
// columns, where the activations are zero.
struct HalfRows {
  __device__ const char* operator[](int row) const { return first + min(row, last) * row_bytes; }

  const char* first;
  int last;
  unsigned row_bytes;
  unsigned columns;
};

template <class Block>
__device__ __forceinline__ void decode_pieces(uint4* out, const HalfRows& rows, unsigned step,
                                              unsigned thread) {
  using P = Piece<Block>;
  constexpr int row_pieces = step_columns / (P::size * group_weights);
  constexpr int turn_rows = half_threads / row_pieces;
  const unsigned row = thread / row_pieces;
  const unsigned part = thread % row_pieces;
  const unsigned index =
      min(step * row_pieces + part, rows.columns / (P::size * group_weights) - 1);
  const auto store = [&](const P& piece, unsigned to_row) {
#pragma unroll
    for (int i = 0; i < 2 * P::size; ++i) {
      out[place_of(to_row, 2 * P::group_of(part, i / 2) + i % 2)] = piece.vector(i);
    }
  };
  const P piece(rows[row], index);
  if constexpr (turn_rows < half_rows) store(P(rows[row + turn_rows], index), row + turn_rows);
  store(piece, row);
}

template <class Block>
__device__ __forceinline__ void decode_floats(uint4* out, const HalfRows& rows, unsigned step,
                                              unsigned thread) {
  const unsigned vector = thread % step_vectors;
  const unsigned index = min(step * step_vectors + vector, rows.columns / 8 - 1);
  const auto convert = [](unsigned two) {
    if constexpr (Block::type == SPW_TYPE_BF16) return two;
    return bf16_pair(float_from_half(two), float_from_half(two >> 16));
  };
#pragma unroll 4
  for (int first = 0; first < half_rows; first += half_threads / step_vectors) {
    const unsigned row = first + thread / step_vectors;
    const uint4 in = __ldg(reinterpret_cast<const uint4*>(rows[row]) + index);
    out[place_of(row, vector)] = {convert(in.x), convert(in.y), convert(in.z), convert(in.w)};
  }
}

// A warp has the same strip of rows in both halves, and every other strip of the group. These are
// the row and the pair of its sums[half][octet][i].
__device__ __forceinline__ int warp_row() {
  return threadIdx.x % half_threads / warp_lanes * strip;
}
__device__ __forceinline__ int warp_pair(int octet) {
  return (octet / 2 * 2 + threadIdx.x / half_threads) * strip + octet % 2 * 8;
}
__device__ __forceinline__ int sum_row(int i) {
  return warp_row() + i / 2 * 8 + threadIdx.x % warp_lanes / 4;
}
__device__ __forceinline__ int sum_pair(int octet, int i) {
  return warp_pair(octet) + threadIdx.x % 4 * 2 + i % 2;
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ void multiply_step(Sums& sums, const uint4* weights, const uint4* inputs,
                                              int pairs) {
  const unsigned lane = threadIdx.x % warp_lanes;
#pragma unroll 2
  for (int vector = 0; vector < step_vectors; vector += 2) {
    unsigned a[2][4];
    const uint4* rows = weights + place_of(warp_row() + lane % strip, vector + lane / strip);
    load_matrices(a[0], shared_address(rows));
    load_matrices(a[1], shared_address(rows + half_rows * step_vectors));
    const uint4* columns = inputs + place_of(lane / strip * 8 + lane % 8, vector + lane / 8 % 2);
#pragma unroll
    for (int octet = 0; octet < warp_octets; octet += 2) {
      if (octet > 0 && warp_pair(octet) >= pairs) break;
      unsigned b[4];
      load_matrices(b, shared_address(columns + warp_pair(octet) * step_vectors));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        multiply_add_bf16(sums[i / 2][octet + i % 2], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
      }
    }
  }
}
#else
// These tensor cores have no BF16.
__device__ __forceinline__ void multiply_step(Sums& sums, const uint4* weights, const uint4* inputs,
                                              int pairs) {
  const auto value = [](const uint4& vector, int i) {
    const unsigned two = i < 2 ? vector.x : i < 4 ? vector.y : i < 6 ? vector.z : vector.w;
    return __uint_as_float(i % 2 == 0 ? two << 16 : two & 0xffff0000U);
  };
#pragma unroll 1
  for (int vector = 0; vector < step_vectors; ++vector) {
    uint4 a[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      a[r] = weights[place_of(r / 2 * half_rows + sum_row(r % 2 * 2), vector)];
    }
#pragma unroll
    for (int n = 0; n < 2 * warp_octets; ++n) {
      if (warp_pair(n / 2) >= pairs) break;
      const uint4 b = inputs[place_of(sum_pair(n / 2, n % 2), vector)];
#pragma unroll
      for (int i = 0; i < 4 * 8; ++i) {
        float& sum = sums[i % 4 / 2][n / 2][i % 2 * 2 + n % 2];
        sum = fmaf(value(a[i % 4], i / 4), value(b, i / 4), sum);
      }
    }
  }
}
#endif

__device__ __forceinline__ void multiply_rows(Sums& sums, const GroupedMatmulJob& job,
                                              const PairGroup& group, int block) {
  extern __shared__ uint4 weights[];
  uint4* inputs = weights + 2 * half_rows * step_vectors;
  const ExpertStage& stage = job.stage;
  const int half = threadIdx.x / half_threads;
  const ExpertMatrix& matrix = stage.halves[half];
  const int first_row = min(stage.first_row(block, half, half_rows), stage.rows - 1);
  const uint64_t address = job.choices.table[3 * group.expert + matrix.table_column];
  const HalfRows rows{reinterpret_cast<const char*>(address) + first_row * matrix.row_bytes,
                      stage.rows - 1 - first_row, static_cast<unsigned>(matrix.row_bytes),
                      static_cast<unsigned>(stage.columns)};
  // A thread gathers the same vector of one pair in each strip.
  const int own_pair = threadIdx.x / step_vectors;
  const int own_vector = threadIdx.x % step_vectors;
  int sources[group_strips];
#pragma unroll
  for (int i = 0; i < group_strips; ++i) {
    const int entry = group.first + min(i * strip + own_pair, group.count - 1);
    sources[i] = stage.gated ? job.sorted.pairs[entry] / job.choices.k : entry;
  }
#pragma unroll 1
  for (int step = 0; step * step_columns < stage.columns; ++step) {
    __syncthreads();
    const int column = step * step_columns + own_vector * 8;
    const bool present = column < stage.columns;
#pragma unroll
    for (int i = 0; i < group_strips; ++i) {
      if (i * strip >= group.count) break;
      start_copy<uint4>(inputs + place_of(i * strip + own_pair, own_vector),
                        job.in + uint64_t{rows.columns} * sources[i] + (present ? column : 0),
                        present);
    }
    // Hidden from the compiler, which would keep every format's addresses in registers throughout.
    unsigned thread = threadIdx.x % half_threads;
    asm volatile("" : "+r"(thread));
    visit_format(Formats{}, matrix.type, [&](auto tag) {
      using Block = typename decltype(tag)::Type;
      uint4* out = weights + half * half_rows * step_vectors;
      if constexpr (Block::quantised) {
        decode_pieces<Block>(out, rows, step, thread);
      } else if constexpr (sizeof(Block) == 2) {
        decode_floats<Block>(out, rows, step, thread);
      }
    });
    finish_copies();
    __syncthreads();
    if (warp_pair(0) < group.count) multiply_step(sums, weights, inputs, group.count);
  }
}

__device__ __forceinline__ void store_sums(const Sums& sums, const GroupedMatmulJob& job,
                                           const PairGroup& group, int block) {
  const ExpertStage& stage = job.stage;
  int rows[2][2];
  float biases[2][2];
  const float scales[2] = {stage.halves[0].scale(group.expert),
                           stage.halves[1].scale(group.expert)};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Rows<const float>& bias = stage.halves[i / 2].bias;
    const int row = rows[i / 2][i % 2] =
        stage.first_row(block, i / 2, half_rows) + sum_row(i % 2 * 2);
    biases[i / 2][i % 2] = bias.data != nullptr && row < stage.rows ? bias[group.expert][row] : 0;
  }
#pragma unroll
  for (int n = 0; n < 2 * warp_octets; ++n) {
    if (sum_pair(n / 2, n % 2) >= group.count) continue;
    const int entry = group.first + sum_pair(n / 2, n % 2);
    char* out = job.out[stage.gated ? entry : job.sorted.pairs[entry]];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto total = [&](int half) {
        return fmaf(sums[half][n / 2][2 * r + n % 2], scales[half], biases[half][r]);
      };
      if (rows[0][r] >= stage.rows) continue;
      if (stage.gated) {
        reinterpret_cast<__nv_bfloat16*>(out)[rows[0][r]] =
            __float2bfloat16(gated_unit(stage.curve, total(0), total(1)));
      } else {
        reinterpret_cast<float*>(out)[rows[0][r]] = total(0);
        if (rows[1][r] < stage.rows) reinterpret_cast<float*>(out)[rows[1][r]] = total(1);
      }
    }
  }
}

// Only the device knows how much there is to do, so the blocks take turns at it.
__global__ void __launch_bounds__(block_threads, 2)
    expert_matmul(const __grid_constant__ GroupedMatmulJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const unsigned row_blocks = job.stage.row_blocks(half_rows);
  const unsigned turns = *job.sorted.group_count * row_blocks;
#pragma unroll 1
  for (unsigned turn = blockIdx.x; turn < turns; turn += gridDim.x) {
    const PairGroup group = job.sorted.groups[turn / row_blocks];
    Sums sums = {};
    multiply_rows(sums, job, group, turn % row_blocks);
    store_sums(sums, job, group, turn % row_blocks);
  }
}

}  // namespace

void launch(Launcher& launcher, const GroupedMatmulJob& job) {
  // Whole waves, whether a processor holds one block or two.
  const unsigned blocks = 12 * launcher.gpu().processors;
  launcher(expert_matmul, blocks, block_threads, job,
           (2 * half_rows + PairGroup::most_pairs) * step_vectors * sizeof(uint4));
}

}  // namespace spw::cuda
