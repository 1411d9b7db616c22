#include "model/synth/output_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstring>

#include "host/error.hpp"
#include "host/machine.hpp"
#include "host/pages.hpp"
#include "host/units.hpp"

namespace spillway {

OutputFile::OutputFile(std::filesystem::path path, uint64_t bytes)
    : path_(std::move(path)),
      partial_(fmt::format("{}.{}.partial", path_.string(), getpid())),
      bytes_(bytes) {
  const std::string folder = std::filesystem::absolute(path_).parent_path();
  struct statfs system {};
  if (statfs(folder.c_str(), &system) != 0) {
    refuse("cannot write in {}: {}.", folder, std::strerror(errno));
  }
  const bool in_ram = system.f_type == TMPFS_MAGIC;
  uint64_t room = system.f_bavail * static_cast<uint64_t>(system.f_bsize);
  if (in_ram) room = std::min(room, available_ram());
  if (bytes > room) {
    refuse("{} needs {}, but {} has room for {}. Free some space or choose another folder.",
           path_.string(), decimal_size(bytes), folder, decimal_size(room));
  }

  descriptor_ = open(partial_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse("cannot create {}: {}.", partial_.string(), std::strerror(errno));
  // tmpfs takes one write() at a time for each file, but page faults from all cores at once.
  if (in_ram && ftruncate(descriptor_, static_cast<off_t>(bytes)) == 0) {
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (mapped != MAP_FAILED) mapping_ = static_cast<std::byte*>(mapped);
  }
}

OutputFile::~OutputFile() {
  if (mapping_ != nullptr) munmap(mapping_, bytes_);
  close(descriptor_);
  if (!partial_.empty()) unlink(partial_.c_str());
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
  if (write_through_mapping(offset, bytes)) return;
  while (!bytes.empty()) {
    const ssize_t done =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (done < 0 && errno == EINTR) continue;
    if (done < 0) fail("cannot write {}: {}.", path_.string(), std::strerror(errno));
    offset += static_cast<uint64_t>(done);
    bytes = bytes.subspan(static_cast<size_t>(done));
  }
}

void OutputFile::commit() {
  if (ftruncate(descriptor_, static_cast<off_t>(bytes_)) != 0 ||
      rename(partial_.c_str(), path_.c_str()) != 0) {
    fail("cannot finish {}: {}.", path_.string(), std::strerror(errno));
  }
  partial_.clear();
}

}  // namespace spillway
