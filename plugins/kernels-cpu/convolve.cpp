// A state has the inputs of the last tokens that settled, and then the log. The steps of a segment
// are its logged tokens and then its own.
#include "convolve.hpp"

#include <cmath>

#include "attributes.hpp"
#include "spillway/plugin.hpp"
#include "spillway/stream_operations.h"

namespace cpu {
namespace {

constexpr uint64_t unit_channels = 256;

class Convolution {
 public:
  explicit Convolution(const spw_operation& operation)
      : out_(operation.operands[SPW_CONVOLVE_OUT]),
        in_(operation.operands[SPW_CONVOLVE_IN]),
        states_(operation.operands[SPW_CONVOLVE_STATES]),
        taps_(operation.operands[SPW_CONVOLVE_TAPS]),
        dilation_(static_cast<int64_t>(whole_attribute(operation, "dilation"))),
        reach_(static_cast<int64_t>(taps_.columns - 1) * dilation_) {}

  void run(const spw_delta_segment& segment, Range channels) const {
    for (int32_t i = 0; i < segment.token_count; ++i) add(segment, i, channels);
    if (segment.snapshot >= 0) {
      keep(segment, segment.snapshot, segment.snapshot_after, segment.snapshot_after, channels);
    }
    keep(segment, segment.target, segment.settled, segment.logged + segment.token_count, channels);
  }

 private:
  float* stored(int32_t state, int64_t entry) const {
    return row_of(states_, state) + (reach_ + entry) * in_.columns;
  }

  // Null before the sequence's start.
  const float* input(const spw_delta_segment& segment, int64_t step) const {
    if (step >= segment.logged) return row_of(in_, segment.first_token + step - segment.logged);
    return segment.source < 0 ? nullptr : stored(segment.source, step);
  }

  void add(const spw_delta_segment& segment, int32_t index, Range channels) const {
    float totals[unit_channels] = {};
    int64_t step = segment.logged + index - reach_;
    for (uint64_t tap = 0; tap < taps_.columns; ++tap, step += dilation_) {
      const float* row = input(segment, step);
      for (uint64_t c = channels.begin; c < channels.end && row != nullptr; ++c) {
        totals[c - channels.begin] += row_of(taps_, c)[tap] * row[c];
      }
    }
    float* out = row_of(out_, segment.first_token + index) + channels.begin;
    for (uint64_t i = 0; i < channels.size(); ++i) out[i] += totals[i] / (1 + std::exp(-totals[i]));
  }

  // Entries only move to earlier places, so in this order the source may be the target.
  void keep(const spw_delta_segment& segment, int32_t state, int64_t settled, int64_t end,
            Range channels) const {
    for (int64_t step = settled - reach_; step < end; ++step) {
      const float* from = input(segment, step);
      float* to = stored(state, step - settled);
      for (uint64_t c = channels.begin; c < channels.end; ++c)
        to[c] = from != nullptr ? from[c] : 0;
    }
  }

  spw_operand out_, in_, states_, taps_;
  int64_t dilation_, reach_;
};

}  // namespace

void run_convolution(Pool& pool, const spw_operation& operation) {
  const Convolution job(operation);
  const spw_operand& out = operation.operands[SPW_CONVOLVE_OUT];
  const spw_operand& segments = operation.operands[SPW_CONVOLVE_SEGMENTS];
  pool.for_each(spw::divide_up(out.columns, unit_channels),
                out.rows * unit_channels * 4 * element_products, [&](uint64_t unit) {
                  for (uint64_t i = 0; i < segments.rows; ++i) {
                    job.run(*row_of<const spw_delta_segment>(segments, i),
                            piece(unit, unit_channels, out.columns));
                  }
                });
}

}  // namespace cpu
