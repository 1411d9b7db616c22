// `compress`, and the rotations around attention to its entries. An entry is made from what the
// cache holds, so its bits do not depend on the passes that its tokens came in.
#include "cache.hpp"
#include "functions.hpp"
#include "heads.hpp"

namespace cpu::ISA {
namespace {

// One token's part in an entry: so many columns on, in its values, gates and bias.
struct Term {
  Cached values, gates;
  const float* bias;
  uint64_t column;
};

uint64_t list_terms(const Compression& job, const spw_segment& segment, uint64_t first,
                    Term* terms) {
  const uint64_t width = job.values.columns;
  const uint64_t own_column = width - job.norm.columns;
  const uint64_t pool = job.entries.pool;
  const uint64_t start = own_column > 0 && first > 0 ? first - pool : first;
  for (uint64_t position = start; position < first + pool; ++position) {
    std::byte* const slot = slot_address(job.pages, segment, position);
    terms[position - start] = {Cached(slot), Cached(slot, 1, width),
                               row_of(job.bias, position % pool),
                               position < first ? 0 : own_column};
  }
  return first + pool - start;
}

}  // namespace

void store_pool_inputs(const Compression& job, uint64_t token) {
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  const uint64_t width = job.values.columns;
  Cached(path.own_address()).store(row_of(job.values, token), width);
  Cached(path.own_address(), 1, width).store(row_of(job.gates, token), width);
  std::fill_n(Path(job.entries.pages, token).own_address(), job.entries.pages.slot_bytes,
              std::byte{0});
  if (is_given(job.out)) std::fill_n(row_of(job.out, token), job.out.columns, 0.0F);
}

void make_entry(const Compression& job, uint64_t token) {
  const Path path(job.pages, token);
  const uint64_t pool = job.entries.pool;
  if (path.is_padding() || (path.position() + 1) % pool != 0) return;
  const uint64_t first = path.position() + 1 - pool;
  Term terms[2 * SPW_MOST_COMPRESSED];
  const uint64_t count = list_terms(job, path.segment(), first, terms);
  const uint64_t size = job.norm.columns;
  float* const entry = row_of(job.values, token);
  for (uint64_t i = 0; i < size; i += lanes) {
    const auto gate = [&](uint64_t t) {
      const Term& term = terms[t];
      return term.gates.values(term.column + i, size - i) +
             load(term.bias + term.column + i, size - i);
    };
    const auto value = [&](uint64_t t) {
      return terms[t].values.values(terms[t].column + i, size - i);
    };
    write(entry + i, gated_mean(count, gate, value), size - i);
  }
  normalise(one_head(entry), job.norm, job.epsilon);
  if (is_given(job.out)) std::copy_n(entry, size, row_of(job.out, token));
  rotate(job.rotation, first, {last_columns(job.rotation, entry, size, size)});
  Cached(entry_address(job.entries, path.segment(), first / pool)).store(entry, size);
}

void turn_entry_queries(const Index& job, uint64_t token) {
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  rotate(
      job.rotation, path.position(),
      {last_columns(job.rotation, row_of(job.query, token), job.query.columns, job.key.columns)});
}

void store_compressed(const Attention& job, uint64_t token) {
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  const uint64_t size = job.head_size;
  float* const queries = row_of(job.query, token);
  for (float* head = queries; !job.raw_queries && head < queries + job.query.columns;
       head += size) {
    const float inverse = inverse_rms(head, size, job.epsilon);
    for (uint64_t i = 0; i < size; ++i) head[i] *= inverse;
  }
  float* const key = row_of(job.key, token);
  normalise(one_head(key), job.key_norm, job.epsilon);
  rotate(job.rotation, path.position(),
         {last_columns(job.rotation, queries, job.query.columns, size),
          last_columns(job.rotation, key, size, size)});
  Cached(path.own_address()).store(key, size);
}

void turn_back(const Attention& job, uint64_t token) {
  const Path path(job.pages, token);
  if (path.is_padding()) return;
  rotate(job.rotation, -static_cast<double>(path.position()),
         {last_columns(job.rotation, row_of(job.out, token), job.out.columns, job.head_size)});
}

}  // namespace cpu::ISA
