#include "grammar/number_range.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "grammar/node.hpp"
#include "grammar/regex.hpp"

namespace spillway::grammar {
namespace {

// Digits are counted, so that a model cannot loop in them, and no number overflows a double.
constexpr std::string_view any_integer = R"(0|-?[1-9]\d{0,31})";
constexpr std::string_view any_number = R"(-?((0|[1-9]\d{0,31})(\.\d{1,32})?([eE][+-]?\d\d?)?)"
                                        R"(|\d(\.\d{1,32})?[eE](-\d{3}|\+?([12]\d\d|30[0-7]))))";
// To be compared digit by digit, this has no exponent and no negative zero.
constexpr std::string_view comparable_number =
    R"((?!-[0.]*$)-?([1-9]\d{0,31}|(0|[1-9]\d{0,14})(\.\d{1,32})?))";
// From here on, numbers have no fraction, and so are read exactly.
constexpr Number least_without_fraction = 1e15L;

// Without its sign.
std::string decimal_text(Number number) {
  number = std::abs(number);
  if (number == std::floor(number)) return fmt::format("{:.0f}", number);
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(),
                                     static_cast<double>(number), std::chars_format::fixed)
                           .ptr};
}

int sign_of(int difference) { return difference == 0 ? 0 : difference / std::abs(difference); }

// Reads a comparable number, and compares it with a constant.
class Comparison {
 public:
  struct Place {
    bool negative = false;
    bool in_fraction = false;
    size_t digits = 0;  // of the current part, counted as far as they matter
    int order = 0;      // of the magnitudes, by the first digit that differs
    auto operator<=>(const Place&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  explicit Comparison(Number constant) : negative_(constant < 0) {
    const std::string text = decimal_text(constant);
    whole_ = text.substr(0, text.find('.'));
    if (whole_.size() < text.size()) fraction_ = text.substr(whole_.size() + 1);
  }

  Place after_point(Place place) const {
    if (place.digits != whole_.size()) place.order = place.digits < whole_.size() ? -1 : 1;
    return {place.negative, true, 0, place.order};
  }

  Place after_digit(Place place, char digit) const {
    if (place.in_fraction && place.order != 0) return place;
    const std::string& ours = place.in_fraction ? fraction_ : whole_;
    if (place.order == 0) {
      place.order = sign_of(digit - (place.digits < ours.size() ? ours[place.digits] : '0'));
    }
    place.digits = std::min(place.digits + 1, ours.size() + 1);
    if (place.in_fraction && place.order != 0) place.digits = 0;
    return place;
  }

  // Of the number that ends here: -1 if it is below the constant, 0 if equal, and 1 if above.
  int result(Place place) const {
    if (place.negative != negative_) return place.negative ? -1 : 1;
    if (!place.in_fraction) place = after_point(place);
    if (place.order == 0 && place.digits < fraction_.size()) place.order = -1;
    return negative_ ? -place.order : place.order;
  }

 private:
  bool negative_;
  std::string whole_;
  std::string fraction_;  // which does not end with 0
};

// The numbers above the bound if `side` is 1, or below it if -1.
TextAutomaton beyond(Bound bound, int side, Budget& budget) {
  // 0.99999999999999999 is below 1, but not once it has been read as a double.
  if (bound.exclusive && std::abs(bound.value) < least_without_fraction) {
    bound = {std::nextafter(static_cast<double>(bound.value), side * HUGE_VAL)};
  }
  const Comparison comparison(bound.value);
  using Place = Comparison::Place;
  return TextAutomaton::explore(Place(), budget, [&](const Place& place, const auto& edge) {
    if (place == Place()) edge({'-', '-'}, Place{.negative = true});
    if (!place.in_fraction) edge({'.', '.'}, comparison.after_point(place));
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      edge({digit, digit}, comparison.after_digit(place, static_cast<char>(digit)));
    }
    const int result = comparison.result(place);
    return result == side || (result == 0 && !bound.exclusive);
  });
}

TextAutomaton multiples_of(uint64_t divisor, Budget& budget) {
  return TextAutomaton::explore(uint64_t{0}, budget, [&](uint64_t remainder, const auto& edge) {
    edge({'-', '-'}, remainder);
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      edge({digit, digit}, (remainder * 10 + digit - '0') % divisor);
    }
    return remainder == 0;
  });
}

}  // namespace

void NumberRange::raise_low(Bound bound) {
  if (bound.value > low.value || (bound.value == low.value && bound.exclusive)) low = bound;
}

void NumberRange::lower_high(Bound bound) {
  if (bound.value < high.value || (bound.value == high.value && bound.exclusive)) high = bound;
}

bool NumberRange::contains(Number number) const {
  return (low.exclusive ? number > low.value : number >= low.value) &&
         (high.exclusive ? number < high.value : number <= high.value) &&
         (divisor == 0 || std::fmod(number, static_cast<Number>(divisor)) == 0);
}

bool NumberRange::lies_below(const NumberRange& other) const {
  return high.value < other.low.value ||
         (high.value == other.low.value && (high.exclusive || other.low.exclusive));
}

Grammar number_grammar(const NumberRange& range, bool only_integers, Budget& budget) {
  const auto automaton_of = [&budget](std::string_view pattern) {
    return regex_automaton(pattern, Anchoring::whole_text, budget);
  };
  if (range == NumberRange()) {
    return automaton_of(only_integers ? any_integer : any_number).spelled(one_of);
  }
  TextAutomaton numbers =
      automaton_of(only_integers || range.divisor != 0 ? any_integer : comparable_number);
  if (std::isfinite(range.low.value)) {
    numbers = numbers.intersection(beyond(range.low, 1, budget), budget);
  }
  if (std::isfinite(range.high.value)) {
    numbers = numbers.intersection(beyond(range.high, -1, budget), budget);
  }
  if (range.divisor > 1)
    numbers = numbers.intersection(multiples_of(range.divisor, budget), budget);
  return numbers.spelled(one_of);
}

}  // namespace spillway::grammar
