#pragma once

#include <linux/fiemap.h>

#include <span>

#include "nvme/devices.hpp"
#include "spillway/extent_map.hpp"

namespace spillway::nvme {

// The file system's extents as runs of the namespace. Refuses holes, and extents whose blocks are
// not simply the file's bytes.
std::vector<spw::DriveRun> runs_of(const std::string& path, uint64_t file_bytes,
                                   std::span<const fiemap_extent> extents,
                                   uint64_t partition_start);

// Reads all of the files, which must lie in one namespace, and writes their map to another drive.
spw::ExtentMap write_map(const std::vector<std::string>& paths, const fs::path& output);

}  // namespace spillway::nvme
