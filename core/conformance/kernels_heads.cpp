#include "conformance/kernels_heads.hpp"

#include <algorithm>
#include <numeric>

#include "spillway/formats.hpp"

namespace spillway::conformance {

Rotation::Rotation(uint64_t pairs, bool in_halves, float rotary_gain)
    : frequencies(pairs > 0 ? 1 : 0, pairs), halves(in_halves), gain(rotary_gain) {
  for (uint64_t i = 0; i < pairs; ++i) {
    const double fraction = static_cast<double>(i) / static_cast<double>(pairs);
    frequencies[0][i] = static_cast<float>(std::pow(10000.0, -fraction));
  }
}

std::string Rotation::describe() const {
  return fmt::format("{} rotary {} of gain {}", frequencies.columns,
                     halves ? "halves" : "neighbours", gain);
}

void Head::normalise(const Matrix& norm) {
  if (norm.rows == 0) return;
  double squares = 0;
  for (uint64_t i = 0; i < norm.columns; ++i) squares += square(values[i]);
  const double root = std::sqrt(squares / static_cast<double>(norm.columns) + head_epsilon);
  for (uint64_t i = 0; i < norm.columns; ++i) {
    values[i] *= norm[0][i] / root;
    variances[i] *= square(norm[0][i] / root);
  }
}

void Head::rotate(const Rotation& rotation, int32_t position, uint64_t first) {
  const uint64_t pairs = rotation.frequencies.columns;
  const double gain = rotation.gain == 0 ? 1 : rotation.gain;
  for (uint64_t pair = 0; pair < pairs; ++pair) {
    const uint64_t a = first + (rotation.halves ? pair : 2 * pair);
    const uint64_t b = a + (rotation.halves ? pairs : 1);
    const double angle = static_cast<double>(position) * rotation.frequencies[0][pair];
    const double cosine = gain * std::cos(angle);
    const double sine = gain * std::sin(angle);
    const double rotated_a = values[a] * cosine - values[b] * sine;
    values[b] = values[a] * sine + values[b] * cosine;
    values[a] = rotated_a;
    const double variance_a = variances[a] * square(cosine) + variances[b] * square(sine);
    const double variance_b = variances[a] * square(sine) + variances[b] * square(cosine);
    // The angle may be rounded to f32.
    variances[a] = variance_a + rounding_variance(angle * f32_step * values[b]);
    variances[b] = variance_b + rounding_variance(angle * f32_step * values[a]);
  }
}

void Head::round(int32_t cache_type, double float_step) {
  double peak = 0;
  for (const double value : values) peak = std::max(peak, std::abs(value));
  const double step = peak / (cache_type == SPW_TYPE_KV_Q8 ? INT8_MAX : INT16_MAX);
  for (size_t i = 0; i < values.size(); ++i) {
    variances[i] += rounding_variance(values[i] * float_step) + rounding_variance(step);
  }
}

Product product_of(const Head& query, const Head& key) {
  Product product;
  for (size_t i = 0; i < query.values.size(); ++i) {
    product.value += query.values[i] * key.values[i];
    product.variance +=
        square(query.values[i]) * key.variances[i] + square(key.values[i]) * query.variances[i];
  }
  return product;
}

std::vector<const Head*> seen_by(const PagedCache::Token& token, std::span<const Head> cached) {
  std::vector<const Head*> seen(token.visible.size());
  for (size_t s = 0; s < seen.size(); ++s) seen[s] = &cached[token.number_of_visible(s)];
  return seen;
}

void attend(const Head& query, const History& history, double sink, std::span<Expected> out) {
  const size_t count = history.keys.size();
  const double scale = score_scale(query.values.size());
  std::vector<double> shares(count);
  std::vector<double> score_variances(count);
  for (size_t s = 0; s < count; ++s) {
    const Product score = product_of(query, *history.keys[s]);
    shares[s] = std::exp(scale * score.value);
    score_variances[s] = square(scale) * score.variance;
  }
  const double total = std::accumulate(shares.begin(), shares.end(), sink);
  std::ranges::fill(out, Expected{});
  for (size_t s = 0; s < count; ++s) {
    shares[s] /= total;
    const Head& value = *history.values[s];
    for (size_t i = 0; i < out.size(); ++i) out[i].value += shares[s] * value.values[i];
  }
  // To first order, an error in a score moves the output towards that slot's value. The shares
  // may be rounded to bf16 as well.
  std::vector<double> variances(out.size());
  for (size_t s = 0; s < count; ++s) {
    const Head& value = *history.values[s];
    for (size_t i = 0; i < out.size(); ++i) {
      variances[i] +=
          square(shares[s]) * (score_variances[s] * square(value.values[i] - out[i].value) +
                               value.variances[i] + rounding_variance(value.values[i] * bf16_step));
    }
  }
  for (size_t i = 0; i < out.size(); ++i) {
    out[i].bound = deviations * std::sqrt(variances[i]) + 64 * f32_step * history.value_size;
  }
}

Head pool_terms(std::span<const PoolTerm> terms, uint64_t size) {
  Head pooled(size);
  std::vector<double> shares(terms.size());
  for (uint64_t i = 0; i < size; ++i) {
    for (size_t t = 0; t < terms.size(); ++t) {
      const auto [values, gates, bias, column] = terms[t];
      shares[t] = std::exp(gates->values[column + i] + (bias != nullptr ? bias[column + i] : 0));
    }
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (size_t t = 0; t < terms.size(); ++t) {
      pooled.values[i] += shares[t] / total * terms[t].values->values[terms[t].column + i];
    }
    for (size_t t = 0; t < terms.size(); ++t) {
      const auto [values, gates, bias, column] = terms[t];
      const double distance = values->values[column + i] - pooled.values[i];
      pooled.variances[i] +=
          square(shares[t] / total) *
          (values->variances[column + i] + gates->variances[column + i] * square(distance));
    }
  }
  return pooled;
}

uint64_t thinning_of(const PagedCache::Pass& pass, uint64_t products_per_slot) {
  constexpr uint64_t most_products = 4'000'000;
  uint64_t slots = 0;
  for (const PagedCache::Token& token : pass.tokens) slots += token.visible.size();
  return spw::divide_up(slots * products_per_slot, most_products);
}

}  // namespace spillway::conformance
