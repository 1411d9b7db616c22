#include "hub/quant_name.hpp"

#include <algorithm>
#include <array>

#include "hub/http.hpp"

namespace spillway {

namespace {

struct KnownQuant {
  std::string_view start;  // of its name, without underscores
  double bits;
};

constexpr auto known_quants = std::to_array<KnownQuant>({
    {"q4km", 4.5},   {"q4k", 4.5},    {"q4ks", 4.5},    {"q4kl", 4.5},    {"q4kxl", 4.5},
    {"q40", 4.5},    {"iq4nl", 4.5},  {"iq4xs", 4.25},  {"mxfp4", 4.25},  {"nvfp4", 4.5},
    {"q41", 5},      {"q5km", 5.5},   {"q5k", 5.5},     {"q50", 5.5},     {"q51", 6},
    {"q3kxl", 3.44}, {"q3kl", 3.44},  {"q3km", 3.44},   {"iq3m", 3.44},   {"q3k", 3.44},
    {"iq3s", 3.44},  {"iq3xs", 3.3},  {"iq3xxs", 3.06}, {"q2k", 2.63},    {"iq2m", 2.56},
    {"iq2s", 2.5},   {"iq2xs", 2.31}, {"q20", 2.25},    {"iq2xxs", 2.06}, {"iq1m", 1.75},
    {"iq1s", 1.56},  {"q6k", 6.56},   {"q80", 8.5},     {"bf16", 16},     {"f16", 16},
    {"fp16", 16},    {"f32", 32},     {"fp32", 32},
});

// Ternary types, the repacked Q4_0_4_4 and its like, and ik_llama.cpp's own.
bool is_readable(std::string_view letters) {
  return !letters.starts_with("tq") && !letters.starts_with("q404") &&
         !letters.starts_with("q408") &&
         !(letters.starts_with("iq") && letters.substr(3).starts_with('k')) &&
         !letters.ends_with("r4") && !letters.ends_with("r8");
}

std::optional<Quant> quant_named(std::string_view word) {
  std::string letters(word);
  std::erase(letters, '_');
  Quant quant{std::string(word), 0, known_quants.size()};
  size_t matched = 0;
  for (size_t i = 0; i < known_quants.size(); ++i) {
    const auto& [start, bits] = known_quants[i];
    if (start.size() <= matched || !letters.starts_with(start)) continue;
    matched = start.size();
    quant.bits = bits;
    quant.rank = i;
  }
  if (matched == 0) {
    // Any other is Q, IQ or TQ and its whole bits, to which the scales add about half a bit.
    const size_t digit = word.starts_with("iq") || word.starts_with("tq") ? 2 : 1;
    const size_t end = std::min(word.find_first_not_of("0123456789", digit), word.size());
    if (end != digit + 1 || word[digit - 1] != 'q') return std::nullopt;
    quant.bits = word[digit] - '0' + 0.5;
  }
  quant.readable = is_readable(letters);
  return quant;
}

}  // namespace

std::optional<Quant> quant_in(std::string_view stem) {
  const std::string lower = lower_case(stem);
  const std::string_view text = lower;
  std::optional<Quant> found;
  // An underscore may come before a quant's name, but does not end one.
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of("/-. ", at), text.size());
    const std::optional<Quant> quant = quant_named(text.substr(at, end - at));
    if (quant && (!found || quant->bits < 16 || found->bits >= 16)) found = quant;
    at = (quant ? end : std::min(text.find('_', at), end)) + 1;
  }
  return found;
}

}  // namespace spillway
