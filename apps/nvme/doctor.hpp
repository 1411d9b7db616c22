// What limits this machine, and how to lift each limit.
#pragma once

#include "nvme/devices.hpp"
#include "nvme/links.hpp"

namespace spillway::nvme {

struct Finding {
  std::string topic;
  std::string fact;
  std::string fix;  // empty when all is well
};

// Links, Above 4G Decoding, the IOMMU and its groups, locked memory, huge pages and io_uring.
std::vector<Finding> examine_machine(const fs::path& root);

// The drive that holds `path` was read at this rate.
Finding judge_drive_speed(const std::string& path, double bytes_per_second,
                          const std::optional<Links>& links);

std::string format_findings(const std::vector<Finding>& findings);

}  // namespace spillway::nvme
