#include "driver/drive_shard.hpp"

#include <fmt/core.h>

namespace spw::nvme {

DriveShard::DriveShard(const std::string& path, MappedFile file, const Identity& drive)
    : file_(std::move(file)), trusted_(file_.checksums.size()) {
  name = path;
  alignment = page_bytes;
  flags = SPW_SHARD_NEEDS_REGISTRATION;
  for (const DriveRun& run : file_.runs) {
    if (run.drive_offset % drive.block_bytes != 0 || run.drive_offset > drive.capacity_bytes ||
        run.bytes > drive.capacity_bytes - run.drive_offset) {
      throw Failure(
          SPW_BAD_INPUT,
          fmt::format("{} cannot lie in {} bytes from byte {} of the drive, which has {} "
                      "bytes in blocks of {}.",
                      path, run.bytes, run.drive_offset, drive.capacity_bytes, drive.block_bytes));
    }
    run_ends_.push_back(bytes += run.bytes);
  }
}

DriveRun DriveShard::from(uint64_t offset) const {
  const auto end = std::ranges::upper_bound(run_ends_, offset);
  const DriveRun& run = file_.runs[end - run_ends_.begin()];
  const uint64_t left = *end - offset;
  return {run.drive_offset + run.bytes - left, left};
}

std::optional<uint64_t> DriveShard::first_wrong_offset(const Piece& piece) const {
  for (uint64_t done = 0; done < piece.bytes && !trusted_.empty(); done += page_bytes) {
    const uint64_t page = (piece.offset + done) / page_bytes;
    if (trusted_[page]) continue;
    const std::span content(piece.destination + done, std::min(page_bytes, piece.bytes - done));
    if (page_checksum(content) != file_.checksums[page]) return piece.offset + done;
    trusted_[page] = true;
  }
  return std::nullopt;
}

}  // namespace spw::nvme
