// The machine's PCI devices and NVMe drives. `root` is where /sys, /proc, /dev and /etc lie.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "spillway/pci.hpp"

namespace spillway::nvme {

namespace fs = std::filesystem;
using spw::PciDevice;

// In order of name. Empty for a folder that is missing.
std::vector<fs::path> entries_of(const fs::path& folder);
std::vector<std::string> lines_of(const fs::path& file);

std::vector<PciDevice> pci_devices(const fs::path& root);
// The others in its IOMMU group, except bridges, which VFIO leaves to the kernel.
std::vector<PciDevice> group_mates(const PciDevice& device);
// Whether a driver that is bound to a device keeps VFIO from the device's group.
bool held_by_kernel(const PciDevice& device);

struct Drive {
  PciDevice pci;
  // The rest is known only while the kernel's driver has the drive.
  std::string controller;  // nvme0
  std::string model;
  std::string serial;
  std::vector<fs::path> block_devices;  // in /sys: namespaces and their partitions

  // "0000:01:00.0 (nvme0, Samsung SSD 990 PRO 2TB)"
  std::string title() const;
};

Drive describe_drive(const fs::path& root, const PciDevice& device);
std::vector<Drive> find_drives(const fs::path& root);
// By its PCI address, its serial number, or a name such as /dev/nvme1n1. Refuses any other.
Drive find_drive(const fs::path& root, const std::string& name);

// The block device that a file of this machine lies on, in /sys. A virtual file system's is
// missing.
fs::path block_device_of(const fs::path& file);
std::optional<Drive> drive_with(const fs::path& block_device);

// What keeps the drive in use, such as "nvme0n1p2 is mounted on /home". Empty when it is free.
std::string uses_of(const fs::path& root, const Drive& drive);

// The table that `spillway nvme list` prints.
std::string list_drives(const fs::path& root);

}  // namespace spillway::nvme
