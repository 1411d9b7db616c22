#pragma once

#include <cstdint>
#include <limits>

#include "grammar/budget.hpp"
#include "grammar/grammar.hpp"

namespace spillway::grammar {

// It holds every double and every 64-bit integer exactly.
using Number = long double;

struct Bound {
  Number value;
  bool exclusive = false;
  auto operator<=>(const Bound&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct NumberRange {
  static constexpr uint64_t most_divisor = 1000;

  Bound low = {-std::numeric_limits<Number>::infinity()};
  Bound high = {std::numeric_limits<Number>::infinity()};
  uint64_t divisor = 0;  // if not 0, the number is a whole multiple of it

  void raise_low(Bound bound);
  void lower_high(Bound bound);
  bool contains(Number number) const;
  bool lies_below(const NumberRange& other) const;
  auto operator<=>(const NumberRange&) const = default;  // NOLINT(modernize-use-nullptr)
};

// The numbers of JSON that lie in the range, whether they are read exactly or as doubles.
Grammar number_grammar(const NumberRange& range, bool only_integers, Budget& budget);

}  // namespace spillway::grammar
