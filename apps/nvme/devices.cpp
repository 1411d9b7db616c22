#include "nvme/devices.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/units.hpp"
#include "nvme/links.hpp"

namespace spillway::nvme {

namespace {

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// With multipath, a namespace hangs under a subsystem that links to each of its controllers.
bool is_part_of(const fs::path& block_device, const std::string& controller,
                const fs::path& pci_folder) {
  if (lies_under(block_device, pci_folder)) return true;
  for (fs::path folder = block_device; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename().string().starts_with("nvme-subsys")) {
      return !controller.empty() && fs::exists(folder / controller);
    }
  }
  return false;
}

std::string state_of(const fs::path& root, const Drive& drive) {
  const std::string driver = drive.pci.driver();
  if (driver != "nvme") return driver.empty() ? "has no driver" : "bound to " + driver;
  const std::string uses = uses_of(root, drive);
  return uses.empty() ? "free" : "in use: " + uses;
}

}  // namespace

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code missing;
  std::vector<fs::path> entries(fs::directory_iterator(folder, missing), {});
  std::ranges::sort(entries);
  return entries;
}

std::vector<std::string> lines_of(const fs::path& file) {
  std::vector<std::string> lines;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::vector<PciDevice> pci_devices(const fs::path& root) {
  std::vector<PciDevice> devices;
  for (const fs::path& entry : entries_of(root / "sys/bus/pci/devices")) {
    devices.push_back({fs::weakly_canonical(entry)});
  }
  return devices;
}

std::vector<PciDevice> group_mates(const PciDevice& device) {
  std::vector<PciDevice> mates;
  for (const fs::path& entry : entries_of(device.folder / "iommu_group/devices")) {
    const PciDevice mate{fs::weakly_canonical(entry)};
    if (mate.address() != device.address() && !mate.attribute("class").starts_with("0x0604")) {
      mates.push_back(mate);
    }
  }
  return mates;
}

bool held_by_kernel(const PciDevice& device) {
  const std::string driver = device.driver();
  return !driver.empty() && driver != "vfio-pci" && driver != "pci-stub";
}

std::string Drive::title() const {
  return pci.address() + (controller.empty() ? "" : fmt::format(" ({}, {})", controller, model));
}

Drive describe_drive(const fs::path& root, const PciDevice& device) {
  Drive drive{device};
  for (const fs::path& controller : entries_of(device.folder / "nvme")) {
    drive.controller = controller.filename();
    drive.model = spw::attribute_text(controller / "model");
    drive.serial = spw::attribute_text(controller / "serial");
  }
  for (const fs::path& entry : entries_of(root / "sys/class/block")) {
    const fs::path folder = fs::weakly_canonical(entry);
    if (spw::attribute_text(folder / "hidden") != "1" &&
        is_part_of(folder, drive.controller, device.folder)) {
      drive.block_devices.push_back(folder);
    }
  }
  return drive;
}

std::vector<Drive> find_drives(const fs::path& root) {
  std::vector<Drive> drives;
  for (const PciDevice& device : pci_devices(root)) {
    if (device.is_nvme()) drives.push_back(describe_drive(root, device));
  }
  return drives;
}

Drive find_drive(const fs::path& root, const std::string& name) {
  const std::string node = fs::weakly_canonical(name).filename();
  std::vector<Drive> drives = find_drives(root);
  std::erase_if(drives, [&](const Drive& drive) {
    const auto is_named = [&](const fs::path& folder) { return folder.filename() == node; };
    return spw::full_pci_address(name) != drive.pci.address() && name != drive.serial &&
           node != drive.controller && std::ranges::none_of(drive.block_devices, is_named);
  });
  if (drives.empty() || name.empty() || node.empty()) {
    refuse("{} is no NVMe drive of this machine. `spillway nvme list` shows them.", name);
  }
  if (drives.size() > 1) refuse("{} names several drives. Give a PCI address.", name);
  return drives[0];
}

fs::path block_device_of(const fs::path& file) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) {
    refuse("cannot use {}: {}.", file.string(), std::generic_category().message(errno));
  }
  return fs::weakly_canonical(
      fmt::format("/sys/dev/block/{}:{}", major(status.st_dev), minor(status.st_dev)));
}

std::optional<Drive> drive_with(const fs::path& block_device) {
  for (const Drive& drive : find_drives("/")) {
    if (std::ranges::count(drive.block_devices, block_device) != 0) return drive;
  }
  return std::nullopt;
}

std::string list_drives(const fs::path& root) {
  std::string text;
  for (const Drive& drive : find_drives(root)) {
    text += fmt::format("{}\n", drive.title());
    const auto row = [&](const char* label, const std::string& value) {
      if (!value.empty()) text += fmt::format("  {:13}{}\n", label, value);
    };
    row("serial", drive.serial);
    for (const fs::path& folder : drive.block_devices) {
      if (fs::exists(folder / "partition")) continue;
      const uint64_t sectors = std::atoll(spw::attribute_text(folder / "size").c_str());
      row("namespace", fmt::format("/dev/{}, {} in blocks of {} bytes", folder.filename().string(),
                                   decimal_size(sectors * 512),
                                   spw::attribute_text(folder / "queue/logical_block_size")));
    }
    if (const auto links = links_of(drive.pci)) row("link", links->actual.text());
    std::string group = drive.pci.iommu_group();
    for (const PciDevice& mate : group_mates(drive.pci)) group += ", with " + mate.address();
    row("IOMMU group", group.empty() ? "none" : group);
    row("state", state_of(root, drive));
  }
  return text.empty() ? "This machine has no NVMe drive.\n" : text;
}

}  // namespace spillway::nvme
