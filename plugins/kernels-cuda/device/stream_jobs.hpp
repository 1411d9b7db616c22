// The kernels of residual streams, as host code sees them.
#pragma once

#include "jobs.hpp"
#include "spillway/stream_operations.h"

namespace spw::cuda {

struct StreamShape {
  int tokens;
  int streams;
  int columns;  // of one stream
};

// What goes into a sigmoid or a softmax: scale * value + bias.
struct Logits {
  SPW_INLINE bool present() const { return values.data != nullptr; }
  SPW_INLINE float at(int token, int column, int bias_column) const {
    return scale * values[token][column] + (bias != nullptr ? bias[bias_column] : 0);
  }

  Rows<const float> values;
  const float* bias;
  float scale;
};

struct ReadStreamsJob {
  StreamShape shape;
  Rows<float> out;
  Rows<const float> in;
  Logits gates;
  float epsilon;
  bool wide_gates;  // one for each element
};
void launch(Launcher& launcher, const ReadStreamsJob& job);

struct WriteStreamsJob {
  StreamShape shape;
  Rows<float> out;
  Rows<const float> in;
  Logits gates;
  Logits mixes;
  float epsilon;
  int iterations;
};
void launch(Launcher& launcher, const WriteStreamsJob& job);

struct MatchStreamsJob {
  StreamShape shape;
  Rows<float> out;
  Rows<const float> key;
  Rows<const float> query;
  Rows<const float> value;
};
void launch(Launcher& launcher, const MatchStreamsJob& job);

struct ConvolveJob {
  Rows<float> out;
  Rows<const float> in;
  Rows<float> states;
  Rows<const spw_delta_segment> segments;
  const float* taps;
  int tokens;
  int segment_count;
  int channels;
  int tap_count;
  int dilation;
};
void launch(Launcher& launcher, const ConvolveJob& job);

}  // namespace spw::cuda
