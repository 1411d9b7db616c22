// The jobs of the operations that choose what attention sees, or compress it.
#pragma once

#include "device/index_jobs.hpp"
#include "fields.hpp"

namespace spw::cuda {

IndexJob index_job(const Fields& fields);
IndexJob index_blocks_job(const Fields& fields);
IndexJob index_entries_job(const Fields& fields);
CompressJob compress_job(const Fields& fields);

}  // namespace spw::cuda
