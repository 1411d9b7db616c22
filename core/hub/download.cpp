#include "hub/download.hpp"

#include <sys/file.h>

#include <thread>

#include "base/log.hpp"
#include "hub/digest.hpp"
#include "hub/parallel_read.hpp"
#include "spillway/posix.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;
using Report = std::function<void(uint64_t)>;

spw::Descriptor open_for_writing(const fs::path& path) {
  spw::Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file) fail("cannot create {}: {}.", path.string(), spw::error_text());
  return file;
}

// The kernel releases it when its process dies. Where a file system has no locks, two processes
// write the same bytes to the same places.
spw::Descriptor lock_blob(const RepositoryCache& cache, const RepositoryFile& file,
                          const Report& report) {
  spw::Descriptor lock = open_for_writing(cache.lock(file));
  fchmod(lock.get(), 0664);  // so that a group can share the cache
  for (bool told = false; flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
    if (!std::exchange(told, true)) inform("Waiting for another download of {}.", file.path);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    report(cache.begun_bytes(file));
  }
  return lock;
}

// A blob's start, with the hash of what it holds.
class PartialBlob {
 public:
  PartialBlob(fs::path path, const RepositoryFile& file, const Report& report)
      : path_(std::move(path)), descriptor_(open_for_writing(path_)), digest_(file) {
    std::string chunk(4 * MiB, '\0');
    while (bytes_ < file.bytes) {
      const ssize_t count =
          read(descriptor_.get(), chunk.data(), std::min(chunk.size(), file.bytes - bytes_));
      if (count <= 0) break;
      digest_.add({chunk.data(), static_cast<size_t>(count)});
      report(bytes_ += static_cast<uint64_t>(count));
    }
  }

  uint64_t bytes() const { return bytes_; }
  std::string hash() { return digest_.finish(); }

  void append(std::string_view data) {
    digest_.add(data);
    while (!data.empty()) {
      const ssize_t count =
          pwrite(descriptor_.get(), data.data(), data.size(), static_cast<off_t>(bytes_));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_to_write();
      bytes_ += static_cast<uint64_t>(count);
      data.remove_prefix(static_cast<size_t>(count));
    }
  }

  // Its bytes reach the disk before its name does. Without locks, another process may be first.
  void become(const fs::path& blob) {
    if (ftruncate(descriptor_.get(), static_cast<off_t>(bytes_)) != 0 ||
        fsync(descriptor_.get()) != 0 ||
        (rename(path_.c_str(), blob.c_str()) != 0 && (errno != ENOENT || !exists(blob)))) {
      fail_to_write();
    }
  }

  void discard() { unlink(path_.c_str()); }

 private:
  [[noreturn]] void fail_to_write() const {
    const std::string cause = spw::error_text();
    fail("cannot write {}: {}. Make room, then run the command again to go on.", path_.string(),
         cause);
  }

  fs::path path_;
  spw::Descriptor descriptor_;
  Digest digest_;
  uint64_t bytes_ = 0;
};

}  // namespace

void download_blob(Repository& repository, const RepositoryCache& cache, const RepositoryFile& file,
                   const Report& report) {
  const spw::Descriptor lock = lock_blob(cache, file, report);
  while (!cache.has_blob(file)) {
    PartialBlob partial(cache.partial(file), file, report);
    const uint64_t kept = partial.bytes();
    read_in_parallel(
        repository, file, kept, [&](std::string_view data) { partial.append(data); },
        [&](uint64_t ahead) { report(partial.bytes() + ahead); });
    const std::string hash = partial.hash();
    if (hash == file.hash) return partial.become(cache.blob(file));
    partial.discard();
    if (kept == 0) {
      fail(
          "{} of {} arrived damaged and was deleted: its hash is {}, not {}. Run the command "
          "again.",
          file.path, repository.name(), hash, file.hash);
    }
    warn("the part of {} that was kept from before is damaged. Starting it again.", file.path);
  }
}

}  // namespace spillway
