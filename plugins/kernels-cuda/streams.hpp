// The jobs of stream_operations.h.
#pragma once

#include "device/stream_jobs.hpp"
#include "fields.hpp"

namespace spw::cuda {

ReadStreamsJob read_streams_job(const Fields& fields);
WriteStreamsJob write_streams_job(const Fields& fields);
MatchStreamsJob match_streams_job(const Fields& fields);
ConvolveJob convolve_job(const Fields& fields);

}  // namespace spw::cuda
