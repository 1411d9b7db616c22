// The first three steps of attention: norms, rotation, and storing keys and values.
#include "cache.hpp"
#include "functions.hpp"
#include "heads.hpp"

namespace cpu::ISA {
namespace {

template <class Element>
void store_heads(const Attention& job, uint64_t token, std::byte* slot) {
  for (uint64_t head = 0; head < (job.latent ? 1 : 2 * job.kv_heads); ++head) {
    const float* in = row_of(head < job.kv_heads ? job.key : job.value, token);
    const uint64_t size = head < job.kv_heads ? job.head_size : job.value_size;
    store_vector<Element>(in + head % job.kv_heads * size, size, slot + scale_offset(head),
                          slot + head_offset<Element>(job, head));
  }
}

void grow_queries(const Attention& job, const TokenHeads& queries, uint64_t position) {
  const uint64_t periods = position / job.growth_period;
  const float factor = 1 + job.query_growth * std::log1p(static_cast<float>(periods));
  for (uint64_t start = 0; start < queries.columns; start += queries.step) {
    for (uint64_t i = 0; i < job.head_size; ++i) queries.row[start + i] *= factor;
  }
}

}  // namespace

void store(const Attention& job, uint64_t token) {
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  const bool stores = is_given(job.key);
  const TokenHeads queries{row_of(job.query, token), job.query.columns, job.query_step()};
  const TokenHeads keys{row_of(job.key, token), stores ? job.key.columns : 0, job.head_size};
  normalise(queries, job.query_norm, job.epsilon);
  normalise(keys, job.key_norm, job.epsilon);
  rotate(job.rotation, path.position(), {queries, keys});
  if (job.query_growth != 0) grow_queries(job, queries, path.position());
  if (!stores) return;
  if (job.pages.cache.type == SPW_TYPE_KV_Q8)
    return store_heads<int8_t>(job, token, path.own_address());
  store_heads<int16_t>(job, token, path.own_address());
}

void store_latent(const LatentAttention& job, uint64_t token) {
  const Attention& attention = job.attention;
  const Path path(attention.pages, token);
  if (path.is_padding()) return;
  const uint64_t latent = attention.value_size;
  const uint64_t turned = attention.head_size - latent;
  const uint64_t step = job.query.columns / attention.heads;
  float* queries = row_of(attention.query, token);
  for (uint64_t head = 0; head < attention.heads; ++head) {
    float* rest = std::copy_n(row_of(job.absorbed, token) + head * latent, latent,
                              queries + head * attention.head_size);
    std::copy_n(row_of(job.query, token) + (head + 1) * step - turned, turned, rest);
  }
  float* key = row_of(attention.key, token);
  normalise(one_head(key), attention.key_norm, attention.epsilon);
  rotate(
      attention.rotation, path.position(),
      {{queries + latent, attention.query.columns, attention.head_size}, one_head(key + latent)});
  store_heads<int16_t>(attention, token, path.own_address());
}

}  // namespace cpu::ISA
