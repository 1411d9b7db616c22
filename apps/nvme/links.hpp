// The PCIe link between a device and the CPU.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "spillway/pci.hpp"

namespace spillway::nvme {

struct Link {
  int generation = 0;
  int lanes = 0;

  uint64_t bytes_per_second() const;
  std::string text() const;
  bool operator==(const Link&) const = default;
};

// What the device could do, and what the way to the CPU leaves of it. A link slows down when idle,
// so the generation is the highest on which all agree.
struct Links {
  Link own;
  Link actual;
};
std::optional<Links> links_of(const spw::PciDevice& device);

}  // namespace spillway::nvme
