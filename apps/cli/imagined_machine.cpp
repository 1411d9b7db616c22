#include "imagined_machine.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/units.hpp"
#include "known_cards.hpp"

namespace spillway::cli {

namespace {

// The share of a link's rate that copies reach.
constexpr double link_efficiency = 0.8;
// What is left to the cores when the link draws on the same RAM at its full rate.
constexpr double least_cpu_share = 0.3;
// An AVX2 desktop multiplies about this often for each byte that it can read.
constexpr double cpu_flops_per_byte = 10;
// Above this, a figure is surely in MB/s or MT/s.
constexpr double most_gigabytes_per_second = 1000;

// A link runs at the older generation of its slot and its card.
double link_bandwidth(const std::string& text, const Card& card) {
  for (const int generation : {3, 4, 5}) {
    for (const int lanes : {1, 2, 4, 8, 16}) {
      if (letters_and_digits(text) != fmt::format("{}x{}", generation, lanes)) continue;
      // 8 GT/s a lane in generation 3, with 128 of 130 bits carrying data.
      return 8e9 / 8 * 128 / 130 * (1 << (std::min(generation, card.pcie_generation) - 3)) * lanes *
             link_efficiency;
    }
  }
  refuse("--pcie must be a generation from 3 to 5 and a width, such as 4x16, not \"{}\".", text);
}

double gigabytes_per_second(const Flags& flags, const std::string& name, double otherwise) {
  const double value = flags.real(name, otherwise);
  if (value <= 0) refuse("--{} must be above 0.", name);
  if (value > most_gigabytes_per_second) {
    refuse(
        "--{} is in GB/s, so {} is too high. Two channels of DDR4-3200 give about 45, and an NVMe "
        "drive 3 to 14.",
        name, value);
  }
  return value * 1e9;
}

Arguments listed(const Flags& flags, const std::string& name) {
  Arguments values;
  if (!flags.has(name)) return values;
  for (const Setting& each : Setting{flags.all(name), "--" + name, {}}.each())
    values.push_back(each.text());
  return values;
}

// This machine's kernel set, which only lays out the buffers, may have no such option.
std::vector<Setting> take_products(PluginChoice& kernels) {
  Setting products{{"timed"}, {}, {}};
  for (const char* key : {"products", "kernels-cuda.products"}) {
    if (auto given = kernels.options.extract(key)) products = given.mapped();
  }
  return products.each();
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

std::optional<ImaginedMachine> imagined_machine_from(const Flags& flags, Pipeline& pipeline) {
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
  const std::vector<Setting> products = take_products(pipeline.device_kernels);
  if (products.size() != 1 && products.size() != names.size()) {
    refuse("the option products lists {} values, and --gpu {}. Give one for each card.",
           products.size(), names.size());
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
    rates.push_back({card.bytes_per_second(), card.flops(products[index % products.size()]),
                     std::min(link_bandwidth(slot, card), ram)});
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
