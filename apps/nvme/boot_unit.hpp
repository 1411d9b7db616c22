// The systemd unit that binds a drive at every boot.
#pragma once

#include "nvme/binding.hpp"

namespace spillway::nvme {

Step enable_unit_step(const fs::path& root, const Drive& drive, const Binding& binding);
// Nothing for a drive without a unit.
std::optional<Step> remove_unit_step(const fs::path& root, const Drive& drive);

}  // namespace spillway::nvme
