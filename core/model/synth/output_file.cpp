#include "model/synth/output_file.hpp"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "base/units.hpp"

namespace spillway {

OutputFile::OutputFile(const std::filesystem::path& path, uint64_t bytes)
    : file_(path), bytes_(bytes) {
  struct statfs system {};
  file_.require(fstatfs(file_.descriptor(), &system) == 0);
  const bool in_ram = system.f_type == TMPFS_MAGIC;
  uint64_t room = system.f_bavail * static_cast<uint64_t>(system.f_bsize);
  if (in_ram) room = std::min(room, available_ram());
  if (bytes > room) {
    refuse("{} needs {}, but its folder has room for {}. Free some space or choose another folder.",
           path.string(), decimal_size(bytes), decimal_size(room));
  }
  // tmpfs takes one write() at a time for each file, but page faults from all cores at once.
  if (in_ram && ftruncate(file_.descriptor(), static_cast<off_t>(bytes)) == 0) {
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.descriptor(), 0);
    if (mapped != MAP_FAILED) mapping_ = static_cast<std::byte*>(mapped);
  }
}

OutputFile::~OutputFile() {
  if (mapping_ != nullptr) munmap(mapping_, bytes_);
}

bool OutputFile::write_through_mapping(uint64_t offset, std::span<const std::byte> bytes) {
  if (mapping_ == nullptr) return false;
  std::byte* first_page = mapping_ + offset / page_bytes * page_bytes;
  const size_t length = offset % page_bytes + bytes.size();
  // A full file system fails this call, where touching the pages would raise SIGBUS.
  if (madvise(first_page, length, MADV_POPULATE_WRITE) != 0) return false;
  std::memcpy(mapping_ + offset, bytes.data(), bytes.size());
  madvise(first_page, length, MADV_DONTNEED);  // the file keeps the pages
  return true;
}

void OutputFile::write(uint64_t offset, std::span<const std::byte> bytes) {
  if (!write_through_mapping(offset, bytes)) file_.write_at(offset, bytes);
}

void OutputFile::commit() {
  file_.require(ftruncate(file_.descriptor(), static_cast<off_t>(bytes_)) == 0);
  file_.commit();
}

}  // namespace spillway
