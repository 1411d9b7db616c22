// Weights as plain numbers: tiles for the matrix product, and embedding rows.
#include "pieces.cuh"
#include "tensor_cores.cuh"

namespace spw::cuda {
namespace {

constexpr int expand_threads = 128;

// A thread decodes a piece, and the block then stores its results in order.
template <class Block>
__global__ void __launch_bounds__(expand_threads) expand_pieces(const ExpandJob job) {
  using P = Piece<Block>;
  constexpr int piece_vectors = 2 * P::size;
  __shared__ uint4 staged[expand_threads * piece_vectors];
  const auto place = [](unsigned vector) { return vector ^ (vector >> 3 & 7); };
  admit_next_kernel();
  const uint64_t first = uint64_t{blockIdx.x} * expand_threads;
  const uint64_t left = job.count / (P::size * group_weights) - first;
  if (threadIdx.x < left) {
    const P piece(static_cast<const Block*>(job.weights) + first / P::per_block, threadIdx.x);
#pragma unroll
    for (int i = 0; i < piece_vectors; ++i) {
      staged[place(2 * P::group_of(threadIdx.x, i / 2) + i % 2)] = piece.vector(i);
    }
  }
  __syncthreads();
  await_earlier_kernels();
  uint4* out = static_cast<uint4*>(job.out) + first * piece_vectors;
#pragma unroll
  for (int i = 0; i < piece_vectors; ++i) {
    const unsigned vector = i * expand_threads + threadIdx.x;
    if (vector / piece_vectors >= left) break;
    const uint4 eight = staged[place(vector)];
    out[vector] = job.out_type == SPW_TYPE_BF16
                      ? eight
                      : uint4{halves_from_bf16(eight.x), halves_from_bf16(eight.y),
                              halves_from_bf16(eight.z), halves_from_bf16(eight.w)};
  }
}

constexpr int thread_weights = 4;

__global__ void __launch_bounds__(expand_threads) expand_singly(const ExpandJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const uint64_t first = uint64_t{blockIdx.x} * thread_weights * expand_threads + threadIdx.x;
  float weights[thread_weights];
  visit_format(Formats{}, job.type, [&](auto tag) {
    const auto* blocks = static_cast<const typename decltype(tag)::Type*>(job.weights);
#pragma unroll
    for (int i = 0; i < thread_weights; ++i) {
      weights[i] = weight_at(blocks, min(first + i * expand_threads, job.count - 1));
    }
  });
#pragma unroll
  for (int i = 0; i < thread_weights; ++i) {
    const uint64_t at = first + i * expand_threads;
    if (at >= job.count) return;
    if (job.out_type == SPW_TYPE_F32) {
      static_cast<float*>(job.out)[at] = weights[i];
    } else if (job.out_type == SPW_TYPE_F16) {
      static_cast<__half*>(job.out)[at] = __float2half(weights[i]);
    } else {
      static_cast<__nv_bfloat16*>(job.out)[at] = __float2bfloat16(weights[i]);
    }
  }
}

__global__ void embed(const EmbedJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int column = blockIdx.y * expand_threads + threadIdx.x;
  if (column >= job.columns) return;
  visit_format(Formats{}, job.type, [&](auto tag) {
    const auto* row =
        reinterpret_cast<const typename decltype(tag)::Type*>(*job.addresses[blockIdx.x]);
    job.out[blockIdx.x][column] = weight_at(row, column);
  });
}

template <class Block>
void launch_expand(Launcher& launcher, const ExpandJob& job) {
  if constexpr (Block::quantised) {
    if (job.out_type != SPW_TYPE_F32) {
      const int block_weights = expand_threads * Piece<Block>::size * group_weights;
      launcher(expand_pieces<Block>, units_for(job.count, block_weights), expand_threads, job);
      return;
    }
  }
  launcher(expand_singly, units_for(job.count, expand_threads * thread_weights), expand_threads,
           job);
}

}  // namespace

void launch(Launcher& launcher, const ExpandJob& job) {
  with_format(job.type, [&](auto block) { launch_expand<decltype(block)>(launcher, job); });
}

void launch(Launcher& launcher, const EmbedJob& job) {
  launcher(embed, dim3(job.tokens, units_for(job.columns, expand_threads)), expand_threads, job);
}

}  // namespace spw::cuda
