#include "known_cards.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.hpp"

namespace spillway::cli {

namespace {

constexpr std::array cards{Card{"rtx2080ti", 11, 616, 54, 3, true},
                           Card{"rtx3060", 12, 360, 25},
                           Card{"rtx3090", 24, 936, 71},
                           Card{"rtx4070", 12, 504, 58},
                           Card{"rtx4080", 16, 717, 97},
                           Card{"rtx4090", 24, 1008, 165},
                           Card{"rtx5080", 16, 960, 113, 5},
                           Card{"rtx5090", 32, 1792, 210, 5}};

// Against the 16-bit rate: that of 8-bit integers on every GeForce, and that of F32 on Turing.
constexpr double int8_rate = 4;
constexpr double turing_f32_rate = 0.25;

// The shares of a data sheet's figure that real work reaches.
constexpr double memory_efficiency = 0.8;
constexpr double cublas_efficiency = 0.8;
// An assumption: scaling each block's integer sums takes longer than forming them.
constexpr double int8_efficiency = 0.3;

}  // namespace

double Card::bytes_per_second() const { return gigabytes_per_second * 1e9 * memory_efficiency; }

double Card::flops(const Setting& products) const {
  const double cublas = teraflops * 1e12 * cublas_efficiency;
  const double int8 = teraflops * 1e12 * int8_rate * int8_efficiency;
  const std::string& path = products.text();
  if (path == "fixed") return turing ? turing_f32_rate * cublas : cublas;
  if (path == "cublas" || path == "cublas-fp16") return cublas;
  if (path == "int8") return int8;
  if (path == "timed") return std::max(cublas, int8);
  refuse("{}: --gpu has no rate for {}. Choose fixed, timed, int8, cublas or cublas-fp16.",
         products.place, path);
}

std::vector<std::string_view> card_names() {
  std::vector<std::string_view> names;
  names.reserve(cards.size());
  for (const Card& card : cards) names.push_back(card.name);
  return names;
}

const Card& find_card(const std::string& name) {
  const std::string plain = letters_and_digits(name);
  for (const Card& card : cards) {
    if (card.name == plain || card.name.substr(3) == plain) return card;
  }
  refuse("--gpu {} is not known. Name the nearest of {}, and correct it with --vram.", name,
         fmt::join(card_names(), ", "));
}

std::string letters_and_digits(const std::string& text) {
  std::string plain;
  for (const unsigned char c : text) {
    if (std::isalnum(c) != 0) plain += static_cast<char>(std::tolower(c));
  }
  return plain;
}

}  // namespace spillway::cli
