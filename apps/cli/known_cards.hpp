// The graphics cards that `plan --gpu` knows, and the rates that real work reaches on them.
#pragma once

#include <string_view>

#include "plugin/setting.hpp"

namespace spillway::cli {

// From NVIDIA's data sheets.
struct Card {
  std::string_view name;
  uint64_t vram_gib = 0;
  double gigabytes_per_second = 0;
  double teraflops = 0;  // dense, in 16 bits with 32-bit sums
  int pcie_generation = 4;
  bool turing = false;  // it lacks BF16

  double bytes_per_second() const;
  // In a long prompt, with that value of the option `products` of kernels-cuda.
  double flops(const Setting& products) const;
};

std::vector<std::string_view> card_names();
const Card& find_card(const std::string& name);

// "RTX 3090", "rtx-3090" and "rtx3090" are one name.
std::string letters_and_digits(const std::string& text);

}  // namespace spillway::cli
