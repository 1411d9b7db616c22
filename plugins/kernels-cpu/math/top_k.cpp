#include <limits>

#include "functions.hpp"
#include "vectors.hpp"

namespace cpu::ISA {

void top_k(const TopK& job, uint64_t row) {
  constexpr float lowest = -std::numeric_limits<float>::infinity();
  const float* in = row_of(job.in, row);
  const uint64_t columns = job.in.columns;
  const uint64_t k = job.values.columns;
  float* values = row_of(job.values, row);
  auto* indices = row_of<int32_t>(job.indices, row);

  const auto insert = [&](uint64_t column, float value, uint64_t place) {
    for (; place > 0 && values[place - 1] < value; --place) {
      values[place] = values[place - 1];
      indices[place] = indices[place - 1];
    }
    values[place] = value;
    indices[place] = static_cast<int32_t>(column);
  };
  for (uint64_t i = 0; i < k; ++i) insert(i, std::isnan(in[i]) ? lowest : in[i], i);
  for (uint64_t i = k; i < columns; ++i) {
    if (in[i] > values[k - 1]) insert(i, in[i], k - 1);
  }

  // Where the peak is infinite, those that equal it share the whole probability.
  const float peak = values[0];
  const auto below_peak = [&](Floats x) {
    x = larger(x, splat(lowest));
    return x == peak ? Floats{} : (x - peak) * job.scale;
  };
  double total = 0;
  uint64_t column = 0;
  for (; column + lanes <= columns; column += lanes) {
    total += sum(exponential(below_peak(load(in + column))));
  }
  for (; column < columns; ++column) total += exponential(below_peak(splat(in[column])))[0];
  const auto log_total = static_cast<float>(std::log(total));
  for (uint64_t i = 0; i < k; ++i) values[i] = below_peak(splat(values[i]))[0] - log_total;
}

}  // namespace cpu::ISA
