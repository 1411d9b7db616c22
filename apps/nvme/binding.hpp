// Lends a drive to storage-vfio, and gives it back. Planning changes nothing.
#pragma once

#include <functional>

#include "nvme/devices.hpp"

namespace spillway::nvme {

struct Step {
  std::string description;
  std::function<void()> run;
};

struct Binding {
  std::string user;  // who gets the drive, besides root
  bool no_iommu = false;
  bool at_boot = false;
};

// Refuses when the drive or its IOMMU group is in use. No steps when all is as asked for.
std::vector<Step> plan_bind(const fs::path& root, const Drive& drive, const Binding& binding);
// Refuses while a program has the drive.
std::vector<Step> plan_unbind(const fs::path& root, const Drive& drive);

}  // namespace spillway::nvme
