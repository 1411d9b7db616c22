// pack, rms_norm and glu.
#include <array>
#include <utility>

#include "functions.hpp"
#include "slice.hpp"

namespace cpu::ISA {
namespace {

using GroupColumns = std::array<Floats, spw::group_weights>;

// The even elements of all the vectors, and then the odd ones.
template <size_t... Lane>
ALWAYS_INLINE GroupColumns deal(const GroupColumns& in, std::index_sequence<Lane...>) {
  constexpr int half = spw::group_weights / 2;
  GroupColumns out;
  UNROLLED for (int i = 0; i < half; ++i) {
    out[i] = shuffled<(2 * Lane)...>(in[2 * i], in[2 * i + 1]);
    out[half + i] = shuffled<(2 * Lane + 1)...>(in[2 * i], in[2 * i + 1]);
  }
  return out;
}

// Vector i has column i of each lane's group.
ALWAYS_INLINE GroupColumns transpose(const float* values) {
  constexpr int width = spw::group_weights;
  GroupColumns vectors;
  UNROLLED for (int i = 0; i < width; ++i) {
    vectors[i] = load(values + group_of_lane(i * lanes / width) * width + i * lanes % width);
  }
  UNROLLED for (int step = 1; step < width; step *= 2) {
    vectors = deal(vectors, std::make_index_sequence<lanes>());
  }
  return vectors;
}

Slice quantise(const float* values) {
  const GroupColumns columns = transpose(values);
  Floats peak = splat(1e-30F);
  Floats nan_or_zero{};  // a value that is not finite must show in the result
  UNROLLED for (const Floats column : columns) {
    peak = larger(magnitude(column), peak);
    nan_or_zero += column * 0.0F;
  }
  const Floats inverse = 127.0F / peak;
  Slice slice{};
  Words total{};
  UNROLLED for (int i = 0; i < spw::group_weights; ++i) {
    const auto quants = Words(rounded(columns[i] * inverse));
    total += quants;
    slice.planes[i / 4] |= (quants & 255) << i % 4 * 8;
  }
  slice.scales = peak / 127.0F + nan_or_zero;
  slice.shifts = to_floats(Ints(total));
  return slice;
}

ALWAYS_INLINE Floats gated_unit(int32_t curve, float limit, Floats gate, Floats factor) {
  if (limit != 0) {
    gate = gate > limit ? splat(limit) : gate;
    factor = larger(splat(-limit), factor > limit ? splat(limit) : factor);
  }
  if (curve == SPW_CURVE_GELU) {
    // (1 + tanh(x)) / 2 is sigmoid(2x).
    return times_sigmoid(gate, 1.59576912F * (gate + 0.044715F * gate * gate * gate)) * factor;
  }
  if (curve == SPW_CURVE_CLAMPED) {
    const auto capped = [](Floats x) { return x > 7.0F ? splat(7) : x; };
    return times_sigmoid(capped(gate), 1.702F * capped(gate)) *
           (larger(splat(-7), capped(factor)) + 1.0F);
  }
  return times_sigmoid(gate, gate) * factor;
}

}  // namespace

void pack(const Packing& job, uint64_t token) {
  const uint64_t columns = job.in.columns;
  const float* in = row_of(job.in, token);
  const bool norm = job.kind == Packing::Kind::rms_norm;
  const bool gate = job.kind == Packing::Kind::glu;
  const float* factor = row_of(job.factor, gate ? token : 0);
  const float inverse = norm ? inverse_rms(in, columns, job.epsilon) : 1;
  std::byte* out = static_cast<std::byte*>(job.out.data) + token * job.layout.token_bytes();
  auto* slices = reinterpret_cast<Slice*>(out + job.layout.float_bytes);

  for (uint64_t start = 0; start < columns; start += chunk_columns) {
    alignas(Floats) float chunk[chunk_columns];
    for (uint64_t i = start; i < start + chunk_columns; i += lanes) {
      Floats x{};
      if (i < columns) {
        x = load(in + i, columns - i);
        if (norm) x = x * inverse * load(factor + i, columns - i);
        if (gate) {
          x = gated_unit(job.curve, job.limit, x,
                         is_given(job.factor) ? load(factor + i, columns - i) : splat(1));
        }
      }
      write(chunk + (i - start), x);
    }
    if (job.layout.float_bytes > 0) std::memcpy(out + start * sizeof(float), chunk, sizeof chunk);
    for (int i = 0; i < chunk_slices && job.layout.slice_bytes > 0; ++i) {
      *slices++ = quantise(chunk + i * lanes * spw::group_weights);
    }
  }
}

}  // namespace cpu::ISA
