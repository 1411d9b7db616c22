// Random operands, and the reference's view of them.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace spillway::conformance {

// The same numbers on every platform, which the standard distributions do not promise.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  uint64_t bits();
  uint64_t below(uint64_t bound) { return bits() % bound; }
  float uniform(float low, float high);
  float bell();  // mean 0, deviation 1
  std::vector<uint8_t> bytes(uint64_t count);

 private:
  uint64_t state_;
};

template <class Number>
struct Table {
  Table() = default;
  Table(uint64_t row_count, uint64_t column_count)
      : rows(row_count), columns(column_count), values(rows * columns) {}
  Number* operator[](uint64_t row) { return values.data() + row * columns; }
  const Number* operator[](uint64_t row) const { return values.data() + row * columns; }

  uint64_t rows = 0;
  uint64_t columns = 0;
  std::vector<Number> values;
};
using Matrix = Table<float>;

Matrix random_matrix(Random& random, uint64_t rows, uint64_t columns, float deviation = 1,
                     float mean = 0);

struct Weights {
  int32_t type = 0;
  std::vector<uint8_t> bytes;
  Matrix decoded;
};

// Floats and the steps of quantised blocks are replaced with random ones of a usual size.
Weights weights_from_bytes(Random& random, int32_t type, uint64_t rows, uint64_t columns,
                           std::vector<uint8_t> bytes);
Weights random_weights(Random& random, int32_t type, uint64_t rows, uint64_t columns);

// A rounding error is modelled as independent and uniform over one step. A sum of such errors
// passes `deviations` times its deviation with a chance below 1e-10 (Hoeffding).
inline constexpr double deviations = 7;
inline constexpr double f32_step = 0x1p-23;  // relative to the value
inline constexpr double f16_step = 0x1p-10;
inline constexpr double bf16_step = 0x1p-7;
// A sigmoid is right to a few steps of 1, however small it is.
inline constexpr double sigmoid_steps = 8;
constexpr double square(double value) { return value * value; }
constexpr double rounding_variance(double step) { return square(step) / 12; }

inline double logistic(double value) { return 1 / (1 + std::exp(-value)); }
double mean_square(std::span<const float> values);
// The indices of `keys` from the largest down, and equal ones in their order.
std::vector<int32_t> ranking(const std::vector<double>& keys);

// Infinite where any finite value will do.
struct Expected {
  double value = 0;
  double bound = 0;
};

Table<Expected> any_finite_values(uint64_t rows, uint64_t columns);

void expect_close(std::string_view what, const Matrix& got, const Table<Expected>& expected);
void expect_same_bits(std::string_view what, const Matrix& got, const Matrix& expected);
void expect_same_bytes(std::string_view what, std::span<const uint8_t> got,
                       std::span<const uint8_t> expected);

}  // namespace spillway::conformance
