#include "streams.hpp"

namespace spw::cuda {
namespace {

// Of an operand with all streams and one as wide as one of them.
StreamShape stream_shape(const Fields& fields, size_t wide, size_t narrow) {
  return {fields.rows(wide), fields.columns(wide) / fields.columns(narrow), fields.columns(narrow)};
}

}  // namespace

ReadStreamsJob read_streams_job(const Fields& fields) {
  const StreamShape shape = stream_shape(fields, SPW_READ_IN, SPW_READ_OUT);
  return {.shape = shape,
          .out = fields[SPW_READ_OUT],
          .in = fields[SPW_READ_IN],
          .gates = {fields[SPW_READ_GATES], fields.vector(SPW_READ_BIAS), fields.real("scale")},
          .epsilon = fields.real("epsilon"),
          .wide_gates = fields.columns(SPW_READ_GATES) > shape.streams};
}

WriteStreamsJob write_streams_job(const Fields& fields) {
  return {.shape = stream_shape(fields, SPW_WRITE_OUT, SPW_WRITE_IN),
          .out = fields[SPW_WRITE_OUT],
          .in = fields[SPW_WRITE_IN],
          .gates = {fields[SPW_WRITE_GATES], fields.vector(SPW_WRITE_BIAS), fields.real("scale")},
          .mixes = {fields[SPW_WRITE_MIXES], fields.vector(SPW_WRITE_MIX_BIAS),
                    fields.real("mix_scale")},
          .epsilon = fields.real("epsilon"),
          .iterations = fields.whole("iterations")};
}

MatchStreamsJob match_streams_job(const Fields& fields) {
  return {.shape = stream_shape(fields, SPW_MATCH_OUT, SPW_MATCH_VALUE),
          .out = fields[SPW_MATCH_OUT],
          .key = fields[SPW_MATCH_KEY],
          .query = fields[SPW_MATCH_QUERY],
          .value = fields[SPW_MATCH_VALUE]};
}

ConvolveJob convolve_job(const Fields& fields) {
  return {.out = fields[SPW_CONVOLVE_OUT],
          .in = fields[SPW_CONVOLVE_IN],
          .states = fields[SPW_CONVOLVE_STATES],
          .segments = fields[SPW_CONVOLVE_SEGMENTS],
          .taps = fields.vector(SPW_CONVOLVE_TAPS),
          .tokens = fields.rows(SPW_CONVOLVE_OUT),
          .segment_count = fields.rows(SPW_CONVOLVE_SEGMENTS),
          .channels = fields.columns(SPW_CONVOLVE_OUT),
          .tap_count = fields.columns(SPW_CONVOLVE_TAPS),
          .dilation = fields.whole("dilation")};
}

}  // namespace spw::cuda
