// Reads a model from end to end through a storage plugin, to check the bytes or to time them.
#pragma once

#include <string>
#include <vector>

#include "memory/drive_queue.hpp"

namespace spillway::nvme {

// Opens each file of the model, and returns all that there is to read of it.
std::vector<Extent> open_model(DriveQueue& storage, const std::string& path);

// Compares every byte with the files, where those exist. `checksummed` says that the plugin checks
// what it reads; without that, a missing file is refused. Returns a line for each file.
std::string verify(DriveQueue& storage, const std::vector<Extent>& files, bool checksummed);

// Bytes a second, over as many laps of the files as fit in the time.
double measure_reading(DriveQueue& storage, const std::vector<Extent>& files, double seconds);

}  // namespace spillway::nvme
