#include "imagined_machine.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>

#include "base/error.hpp"
#include "base/units.hpp"

namespace spillway::cli {

namespace {

// From NVIDIA's data sheets. The products are dense, in 16 bits with 32-bit sums.
struct Card {
  std::string_view name;
  uint64_t vram_gib;
  double gigabytes_per_second;
  double teraflops;
};
constexpr std::array cards{Card{"rtx3060", 12, 360, 25},   Card{"rtx3090", 24, 936, 71},
                           Card{"rtx4070", 12, 504, 58},   Card{"rtx4080", 16, 717, 97},
                           Card{"rtx4090", 24, 1008, 165}, Card{"rtx5080", 16, 960, 113},
                           Card{"rtx5090", 32, 1792, 210}};

// The shares of a data sheet's figure that real work reaches.
constexpr double memory_efficiency = 0.8;
constexpr double link_efficiency = 0.8;
constexpr double product_efficiency = 0.8;
// What is left to the cores when the link draws on the same RAM at its full rate.
constexpr double least_cpu_share = 0.3;
// An AVX2 desktop multiplies about this often for each byte that it can read.
constexpr double cpu_flops_per_byte = 10;

std::vector<std::string_view> card_names() {
  std::vector<std::string_view> names;
  names.reserve(cards.size());
  for (const Card& card : cards) names.push_back(card.name);
  return names;
}

// "RTX 3090", "rtx-3090" and "rtx3090" are one card.
std::string letters_and_digits(const std::string& text) {
  std::string plain;
  for (const unsigned char c : text) {
    if (std::isalnum(c) != 0) plain += static_cast<char>(std::tolower(c));
  }
  return plain;
}

const Card& find_card(const std::string& name) {
  const std::string plain = letters_and_digits(name);
  for (const Card& card : cards) {
    if (card.name == plain || card.name.substr(3) == plain) return card;
  }
  refuse("--gpu {} is not known. Name the nearest of {}, and correct it with --vram.", name,
         fmt::join(card_names(), ", "));
}

double link_bandwidth(const std::string& text) {
  for (const int generation : {3, 4, 5}) {
    for (const int lanes : {1, 2, 4, 8, 16}) {
      if (letters_and_digits(text) != fmt::format("{}x{}", generation, lanes)) continue;
      // 8 GT/s a lane in generation 3, with 128 of 130 bits carrying data.
      return 8e9 / 8 * 128 / 130 * (1 << (generation - 3)) * lanes * link_efficiency;
    }
  }
  refuse("--pcie must be a generation from 3 to 5 and a width, such as 4x16, not \"{}\".", text);
}

double gigabytes_per_second(const Flags& flags, const std::string& name, double otherwise) {
  const double value = flags.real(name, otherwise);
  if (value <= 0) refuse("--{} must be above 0.", name);
  return value * 1e9;
}

Arguments listed(const Flags& flags, const std::string& name) {
  Arguments values;
  if (!flags.has(name)) return values;
  for (const Setting& each : Setting{flags.all(name), "--" + name, {}}.each())
    values.push_back(each.text());
  return values;
}

}  // namespace

void add_machine_flags(Flags& flags) {
  flags.section("Another machine, whose memory --vram and --ram give");
  flags.add("gpu", "NAME",
            fmt::format("{}. Several, with commas or repeated", fmt::join(card_names(), ", ")));
  flags.add("pcie", "GENxWIDTH",
            "One for each card, or one for all; 4x16, and 4x4 for the others, by default");
  flags.add("ram-speed", "GB/S", "At which the CPU reads RAM; 45 by default");
  flags.add("drive-speed", "GB/S", "3.5 by default. Alone, it is the drive of this machine");
}

std::optional<ImaginedMachine> imagined_machine_from(const Flags& flags, const Pipeline& pipeline) {
  if (!flags.has("gpu") && !flags.has("pcie") && !flags.has("ram-speed")) return std::nullopt;
  if (!flags.has("gpu"))
    refuse("--pcie and --ram-speed describe another machine, so they need --gpu.");
  const Arguments names = listed(flags, "gpu");
  const Arguments slots = listed(flags, "pcie");
  if (names.size() > most_devices)
    refuse("--gpu names {} cards; the most is {}.", names.size(), most_devices);
  if (slots.size() > 1 && slots.size() != names.size()) {
    refuse("--pcie lists {} links, and --gpu {}. Give one for each card.", slots.size(),
           names.size());
  }
  const double ram = gigabytes_per_second(flags, "ram-speed", 45);
  ImaginedMachine machine{.ram = pipeline.ram};
  std::vector<DeviceRates> rates;
  for (size_t index = 0; index < names.size(); ++index) {
    const Card& card = find_card(names[index]);
    const std::string slot = !slots.empty() ? slots[index % slots.size()]
                             : index == 0   ? "4x16"
                                            : "4x4";
    machine.cards.push_back(
        {std::string(card.name), pipeline.vram_of(index).value_or(card.vram_gib * GiB)});
    rates.push_back({card.gigabytes_per_second * 1e9 * memory_efficiency,
                     card.teraflops * 1e12 * product_efficiency,
                     std::min(link_bandwidth(slot), ram)});
  }
  const double link_shared = std::min(rates[0].link, ram * (1 - least_cpu_share));
  machine.bandwidths = {.device = rates[0].device,
                        .device_flops = rates[0].device_flops,
                        .link = rates[0].link,
                        .cpu = ram,
                        .cpu_flops = ram * cpu_flops_per_byte,
                        .link_shared = link_shared,
                        .cpu_shared = ram - link_shared,
                        .drive = drive_bandwidth_from(flags),
                        .secondary = {rates.begin() + 1, rates.end()},
                        .all_links = ram};
  return machine;
}

double drive_bandwidth_from(const Flags& flags) {
  return gigabytes_per_second(flags, "drive-speed", usual_drive_bandwidth / 1e9);
}

}  // namespace spillway::cli
