#include "nvme/links.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/units.hpp"

namespace spillway::nvme {

namespace {

// "16.0 GT/s PCIe" is generation 4. Zero for "Unknown".
int generation_of(const std::string& speed) {
  constexpr std::array gigatransfers{2, 5, 8, 16, 32, 64};
  const auto* const found = std::ranges::find(gigatransfers, std::atoi(speed.c_str()));
  return found == gigatransfers.end() ? 0 : static_cast<int>(found - gigatransfers.begin()) + 1;
}

std::optional<Link> read_link(const spw::PciDevice& device, const char* width) {
  const Link link{generation_of(device.attribute("max_link_speed")),
                  std::atoi(device.attribute(width).c_str())};
  if (link.generation == 0 || link.lanes <= 0 || link.lanes > 32) return std::nullopt;
  return link;
}

}  // namespace

uint64_t Link::bytes_per_second() const {
  // Of one lane, less the line code: 8b/10b, then 128b/130b, then flits.
  constexpr std::array<uint64_t, 6> megabytes{250, 500, 985, 1969, 3938, 7563};
  return megabytes.at(generation - 1) * 1'000'000 * lanes;
}

std::string Link::text() const {
  return fmt::format("PCIe {} x{} ({}/s)", generation, lanes, decimal_size(bytes_per_second()));
}

std::optional<Links> links_of(const spw::PciDevice& device) {
  const auto own = read_link(device, "max_link_width");
  if (!own) return std::nullopt;
  Links links{*own, *own};
  for (spw::PciDevice hop = device; exists(hop.folder / "class");
       hop = {hop.folder.parent_path()}) {
    const Link link = read_link(hop, "current_link_width").value_or(*own);
    links.actual = {std::min(links.actual.generation, link.generation),
                    std::min(links.actual.lanes, link.lanes)};
  }
  return links;
}

}  // namespace spillway::nvme
