// The jobs of the operations that go through a paged cache.
#pragma once

#include "device/index_jobs.hpp"
#include "fields.hpp"

namespace spw::cuda {

AttentionJob attention_job(const Fields& fields);
AttentionJob latent_job(const Fields& fields);
IndexJob index_job(const Fields& fields);

}  // namespace spw::cuda
