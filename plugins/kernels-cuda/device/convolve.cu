// The dilated convolution. A state is [past + SPW_MOST_LOGGED, channels]: the inputs of the last
// settled tokens, as far back as the taps reach, and then the logged ones. One kernel only reads
// the states, and the next moves them on.
#include "curves.cuh"
#include "segments.cuh"
#include "stream_jobs.hpp"

namespace spw::cuda {
namespace {

constexpr int channel_threads = 256;

// One channel of a segment's inputs: the rows of its state, and then its tokens.
struct History {
  __device__ int past() const { return (job.tap_count - 1) * job.dilation; }
  __device__ float& kept(int state, int row) const {
    return job.states[state][row * job.channels + channel];
  }
  __device__ float operator[](int row) const {
    const int token = row - past() - segment.logged;
    if (token >= 0) return job.in[segment.first_token + token][channel];
    return segment.source < 0 ? 0 : kept(segment.source, row);
  }

  // Rows only move down, and in order, so `state` may be the source.
  __device__ __forceinline__ void keep(int state, int first, int count) const {
    constexpr int batch = 8;
    for (int done = 0; done < count; done += batch) {
      float rows[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) rows[i] = done + i < count ? (*this)[first + done + i] : 0;
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (done + i < count) kept(state, done + i) = rows[i];
      }
    }
  }

  const ConvolveJob& job;
  spw_delta_segment segment;
  int channel;
};

__global__ void __launch_bounds__(channel_threads)
    add_convolution(const __grid_constant__ ConvolveJob job) {
  admit_next_kernel();
  const int token = blockIdx.x;
  const int channel = blockIdx.y * channel_threads + threadIdx.x;
  const History history{job, segment_of_token(job, token), channel};
  await_earlier_kernels();
  if (channel >= job.channels) return;
  const int oldest = history.segment.logged + token - history.segment.first_token;
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < job.tap_count; ++i) {
    sum = fmaf(job.taps[channel * job.tap_count + i], history[oldest + i * job.dilation], sum);
  }
  job.out[token][channel] += silu(sum);
}

__global__ void __launch_bounds__(channel_threads)
    keep_history(const __grid_constant__ ConvolveJob job) {
  admit_next_kernel();
  const int channel = blockIdx.y * channel_threads + threadIdx.x;
  const History history{job, *job.segments[blockIdx.x], channel};
  await_earlier_kernels();
  if (channel >= job.channels) return;
  const spw_delta_segment& segment = history.segment;
  if (segment.snapshot >= 0) history.keep(segment.snapshot, segment.snapshot_after, history.past());
  const int log = segment.logged + segment.token_count - segment.settled;
  history.keep(segment.target, segment.settled, history.past() + log);
}

}  // namespace

void launch(Launcher& launcher, const ConvolveJob& job) {
  const unsigned blocks = units_for(job.channels, channel_threads);
  launcher(add_convolution, dim3(job.tokens, blocks), channel_threads, job);
  launcher(keep_history, dim3(job.segment_count, blocks), channel_threads, job);
}

}  // namespace spw::cuda
