#pragma once

#include "driver/controller.hpp"
#include "spillway/extent_map.hpp"
#include "spillway/read_queue.hpp"

namespace spw::nvme {

// A file as runs of the drive's blocks.
class DriveShard : public Shard {
 public:
  // Refuses runs that the drive does not have. Without checksums nothing is checked.
  DriveShard(const std::string& path, MappedFile file, const Identity& drive);

  // From a byte of the file to the end of its run.
  DriveRun from(uint64_t offset) const;

  // The first of the piece's pages whose checksum is wrong. A page that was right once is trusted.
  std::optional<uint64_t> first_wrong_offset(const Piece& piece) const;

 private:
  MappedFile file_;
  std::vector<uint64_t> run_ends_;  // in the file
  mutable std::vector<bool> trusted_;
};

}  // namespace spw::nvme
