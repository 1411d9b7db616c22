// The first three steps of attention: norms, rotation, and storing keys and values.
#include <limits>

#include "cache.hpp"
#include "functions.hpp"
#include "vectors.hpp"

namespace cpu::ISA {
namespace {

// A token's queries or keys.
struct TokenHeads {
  float* row;
  uint64_t columns;
  uint64_t step;
};

void normalise(const Attention& job, const TokenHeads& heads, const spw_operand& norm) {
  if (norm.type == SPW_TYPE_ABSENT) return;
  for (uint64_t start = 0; start < heads.columns; start += heads.step) {
    float* head = heads.row + start;
    const float inverse = inverse_rms(head, job.head_size, job.epsilon);
    for (uint64_t i = 0; i < job.head_size; ++i) head[i] = head[i] * inverse * row_of(norm, 0)[i];
  }
}

// Pair i is first[i * Step] and second[i * Step].
template <int Step>
void rotate_pairs(float* __restrict first, float* __restrict second, const float* cosines,
                  const float* sines, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    const float a = first[i * Step];
    const float b = second[i * Step];
    first[i * Step] = a * cosines[i] - b * sines[i];
    second[i * Step] = a * sines[i] + b * cosines[i];
  }
}

void rotate(const Attention& job, uint64_t token, std::initializer_list<TokenHeads> all_heads) {
  constexpr uint64_t pairs_at_once = 64;
  const double position = *row_of<const int32_t>(job.positions, token);
  const uint64_t pairs = job.frequencies.columns;
  for (uint64_t first = 0; first < pairs; first += pairs_at_once) {
    const uint64_t count = std::min(pairs_at_once, pairs - first);
    float cosines[pairs_at_once];
    float sines[pairs_at_once];
    for (uint64_t i = 0; i < count; ++i) {
      const double angle = position * row_of(job.frequencies, 0)[first + i];
      cosines[i] = static_cast<float>(job.rotary_gain * std::cos(angle));
      sines[i] = static_cast<float>(job.rotary_gain * std::sin(angle));
    }
    for (const TokenHeads& heads : all_heads) {
      for (uint64_t start = 0; start < heads.columns; start += heads.step) {
        float* head = heads.row + start;
        if (job.rotary_halves) {
          rotate_pairs<1>(head + first, head + first + pairs, cosines, sines, count);
        } else {
          rotate_pairs<2>(head + 2 * first, head + 2 * first + 1, cosines, sines, count);
        }
      }
    }
  }
}

template <class Element>
void store_heads(const Attention& job, uint64_t token, std::byte* slot) {
  constexpr float most = std::numeric_limits<Element>::max();
  const uint64_t size = job.head_size;
  for (uint64_t head = 0; head < 2 * job.kv_heads; ++head) {
    const float* in =
        row_of(head < job.kv_heads ? job.key : job.value, token) + head % job.kv_heads * size;
    Floats peaks = splat(1e-30F);
    Floats nan_or_zero{};
    for (uint64_t i = 0; i < size; i += lanes) {
      const Floats x = load(in + i, size - i);
      peaks = larger(magnitude(x), peaks);
      nan_or_zero += x * 0.0F;
    }
    const float peak = largest(peaks);
    write(slot + scale_offset(head), peak / most + sum(nan_or_zero));
    auto* out = reinterpret_cast<Element*>(slot + head_offset<Element>(job, head));
    for (uint64_t i = 0; i < size; i += lanes) {
      const Ints quants = rounded(load(in + i, size - i) * (most / peak));
      const uint64_t count = std::min<uint64_t>(lanes, size - i);
      for (uint64_t j = 0; j < count; ++j) out[i + j] = static_cast<Element>(quants[j]);
    }
  }
}

}  // namespace

void store(const Attention& job, uint64_t token) {
  const spw_segment* segment = segment_of(job, token);
  if (segment == nullptr) return;
  const bool stores = job.key.type != SPW_TYPE_ABSENT;
  const TokenHeads queries{row_of(job.query, token), job.query.columns, job.query_step()};
  const TokenHeads keys{row_of(job.key, token), stores ? job.key.columns : 0, job.head_size};
  normalise(job, queries, job.query_norm);
  normalise(job, keys, job.key_norm);
  rotate(job, token, {queries, keys});
  if (!stores) return;
  std::byte* slot = slot_address(job, *segment, segment->first_slot + token - segment->first_token);
  if (job.cache.type == SPW_TYPE_KV_Q8) return store_heads<int8_t>(job, token, slot);
  store_heads<int16_t>(job, token, slot);
}

}  // namespace cpu::ISA
