// The jobs of the operations that attend.
#pragma once

#include "fields.hpp"

namespace spw::cuda {

AttentionJob attention_job(const Fields& fields);
AttentionJob latent_job(const Fields& fields);
AttentionJob compressed_job(const Fields& fields);

// From that cache and the tables that follow it, for entries of that size.
EntryCache entry_cache(const Fields& fields, size_t cache, int size);

}  // namespace spw::cuda
