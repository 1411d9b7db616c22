#include "nvme/mapping.hpp"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "base/whole_file.hpp"

namespace spillway::nvme {

namespace {

// No extent's flags show these.
void require_plain_blocks(const spw::File& file) {
  const auto unmappable = [&](const char* reason) {
    refuse("{} {}, so it cannot be mapped. Use storage-uring.", file.path(), reason);
  };
  // Elsewhere, such as in Btrfs, an extent's address is not the drive's.
  if (file.file_system() != EXT4_SUPER_MAGIC && file.file_system() != XFS_SUPER_MAGIC) {
    unmappable("lies on neither ext4 nor XFS");
  }
  int flags = 0;
  fsxattr attributes{};
  if (ioctl(file.descriptor(), FS_IOC_GETFLAGS, &flags) != 0 ||
      ioctl(file.descriptor(), FS_IOC_FSGETXATTR, &attributes) != 0) {
    fail("cannot read the attributes of {}: {}.", file.path(), spw::error_text());
  }
  if ((flags & FS_ENCRYPT_FL) != 0) unmappable("is encrypted");
  if ((attributes.fsx_xflags & FS_XFLAG_REALTIME) != 0) unmappable("lies on a realtime device");
}

std::vector<fiemap_extent> extents_of(const spw::File& file) {
  require_plain_blocks(file);
  constexpr uint32_t batch = 512;
  std::vector<uint64_t> memory((sizeof(fiemap) + batch * sizeof(fiemap_extent)) / 8);
  auto& request = *reinterpret_cast<fiemap*>(memory.data());
  std::vector<fiemap_extent> extents;
  for (uint64_t start = 0; start < file.bytes();) {
    request.fm_start = start;
    request.fm_length = file.bytes() - start;
    request.fm_flags = FIEMAP_FLAG_SYNC;
    request.fm_extent_count = batch;
    if (ioctl(file.descriptor(), FS_IOC_FIEMAP, &request) != 0) {
      fail("cannot list the extents of {}: {}.", file.path(), spw::error_text());
    }
    if (request.fm_mapped_extents == 0) break;
    std::copy_n(request.fm_extents, request.fm_mapped_extents, std::back_inserter(extents));
    start = extents.back().fe_logical + extents.back().fe_length;
  }
  return extents;
}

std::vector<uint32_t> checksums_of(spw::File& file) {
  inform("Reading {} ({}) for its checksums.", file.path(), decimal_size(file.bytes()));
  file.go_direct();
  const spw::Mapping buffer = spw::Mapping::anonymous(std::min(32 * MiB, file.bytes() + 1));
  std::vector<uint32_t> checksums;
  for (uint64_t offset = 0; offset < file.bytes(); offset += buffer.range().size()) {
    const uint64_t count = std::min(buffer.range().size(), file.bytes() - offset);
    file.read(offset, count, buffer.data());
    for (uint64_t at = 0; at < count; at += spw::page_bytes) {
      checksums.push_back(
          spw::page_checksum({buffer.data() + at, std::min(spw::page_bytes, count - at)}));
    }
  }
  return checksums;
}

// A mistyped -o must not cost the user a file.
void require_replaceable(const fs::path& output, const Drive& drive) {
  if (std::string head(spw::ExtentMap::magic.size(), '\0'); fs::exists(output)) {
    if (fs::is_regular_file(output)) std::ifstream(output).read(head.data(), std::ssize(head));
    if (head != spw::ExtentMap::magic) {
      refuse("{} exists and is no extent map. Choose another name.", output.string());
    }
  }
  const auto home = drive_with(block_device_of(fs::absolute(output).parent_path()));
  if (home && home->pci.address() == drive.pci.address()) {
    refuse("{} would be gone once the drive {} is bound. Put the map on another drive with -o.",
           output.string(), drive.title());
  }
}

}  // namespace

std::vector<spw::DriveRun> runs_of(const std::string& path, uint64_t file_bytes,
                                   std::span<const fiemap_extent> extents,
                                   uint64_t partition_start) {
  constexpr uint32_t harmless = FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_MERGED | FIEMAP_EXTENT_SHARED;
  const auto unmappable = [&](const std::string& problem, uint64_t offset) {
    refuse("{} has {} at byte {}. Map a copy made with `cp --sparse=never --reflink=never`.", path,
           problem, offset);
  };
  std::vector<spw::DriveRun> runs;
  uint64_t covered = 0;
  for (const fiemap_extent& extent : extents) {
    if (extent.fe_logical != covered || covered == file_bytes) break;
    if ((extent.fe_flags & ~harmless) != 0) {
      unmappable(
          fmt::format("an unwritten, inline or encoded extent (flags {:#x})", extent.fe_flags),
          covered);
    }
    const uint64_t start = partition_start + extent.fe_physical;
    if (runs.empty() || runs.back().drive_offset + runs.back().bytes != start) {
      if (covered % spw::page_bytes != 0)
        unmappable("an extent that starts inside a page", covered);
      runs.push_back({start, 0});
    }
    const uint64_t bytes = std::min<uint64_t>(extent.fe_length, file_bytes - covered);
    runs.back().bytes += bytes;
    covered += bytes;
  }
  if (covered != file_bytes) unmappable("a hole", covered);
  return runs;
}

spw::ExtentMap write_map(const std::vector<std::string>& paths, const fs::path& output) {
  const fs::path device = block_device_of(paths.at(0));
  const auto drive = drive_with(device);
  if (!drive) {
    refuse(
        "{} does not lie directly on an NVMe drive or one of its partitions. For any other drive, "
        "and for LVM, RAID, dm-crypt or Btrfs, use storage-uring.",
        paths[0]);
  }
  require_replaceable(output, *drive);
  WholeFile map_file(output);
  const auto number = [](const fs::path& file) { return std::stoull(spw::attribute_text(file)); };
  const bool partition = fs::exists(device / "partition");
  // sysfs counts in sectors of 512 bytes, whatever the drive's blocks are.
  const uint64_t partition_start = partition ? number(device / "start") * 512 : 0;
  const uint32_t namespace_id = number((partition ? device.parent_path() : device) / "nsid");

  spw::ExtentMap map{drive->pci.address(), drive->serial, namespace_id, {}};
  std::vector<spw::File> files;
  files.reserve(paths.size());
  for (const std::string& path : paths) {
    if (block_device_of(path) != device) {
      refuse("{} and {} lie on different drives.", paths[0], path);
    }
    const spw::File& file = files.emplace_back(path);
    map.files.push_back({fs::path(path).filename(),
                         file.bytes(),
                         runs_of(path, file.bytes(), extents_of(file), partition_start),
                         {}});
  }
  // Last, since it takes minutes.
  for (size_t i = 0; i < paths.size(); ++i) map.files[i].checksums = checksums_of(files[i]);
  map_file.write(map.encode());
  return map;
}

}  // namespace spillway::nvme
