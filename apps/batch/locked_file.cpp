#include "batch/locked_file.hpp"

#include "base/error.hpp"

namespace spillway {
namespace {

void require_written(bool written, const std::filesystem::path& path) {
  if (written) return;
  fail("cannot write {}: {}. Run the same command again to go on.", path.string(),
       spw::error_text());
}

void write_fully(const spw::Descriptor& file, std::string_view bytes,
                 const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    require_written(count >= 0 || errno == EINTR, path);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

struct stat status_of(const spw::Descriptor& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return status;
}

// Unlike flock, this kind reaches other machines on every network file system that locks. Byte 0
// stands for the content, and each later one for the claim of an owner. No `bytes` is to the end.
struct flock lock_of(short type, off_t start, off_t bytes) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = bytes};
}

struct flock control_lock(const spw::Descriptor& file, int command, struct flock lock,
                          const std::filesystem::path& path) {
  while (fcntl(file.get(), command, &lock) != 0) {
    if (errno != EINTR) fail("cannot lock {}: {}.", path.string(), spw::error_text());
  }
  return lock;
}

}  // namespace

LockedFile::LockedFile(const std::filesystem::path& path) : path_(path) {
  // The holder that we waited for may have replaced the file.
  for (struct stat named{};;) {
    descriptor_ =
        spw::Descriptor(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
    if (!descriptor_) refuse("cannot write {}: {}.", path.string(), spw::error_text());
    if (!S_ISREG(status_of(descriptor_).st_mode)) {
      refuse("{} must be a regular file, because a batch resumes from it.", path.string());
    }
    control_lock(descriptor_, F_OFD_SETLKW, lock_of(F_WRLCK, 0, 1), path);
    if (stat(path.c_str(), &named) == 0 && named.st_ino == status_of(descriptor_).st_ino) return;
  }
}

// Closing is not enough, since a claim shares the open file and its locks.
LockedFile::~LockedFile() {
  struct flock content = lock_of(F_UNLCK, 0, 1);
  fcntl(descriptor_.get(), F_OFD_SETLK, &content);
}

spw::Descriptor LockedFile::claim(uint64_t owner) const {
  const auto own = static_cast<off_t>(2 + owner / 4);
  for (const struct flock others : {lock_of(F_WRLCK, 1, own - 1), lock_of(F_WRLCK, own + 1, 0)}) {
    if (control_lock(descriptor_, F_OFD_GETLK, others, path_).l_type != F_UNLCK) {
      return spw::Descriptor();
    }
  }
  control_lock(descriptor_, F_OFD_SETLK, lock_of(F_RDLCK, own, 1), path_);
  spw::Descriptor kept(fcntl(descriptor_.get(), F_DUPFD_CLOEXEC, 0));
  if (!kept) fail("cannot lock {}: {}.", path_.string(), spw::error_text());
  return kept;
}

uint64_t LockedFile::size() const { return status_of(descriptor_).st_size; }

std::string LockedFile::read(uint64_t offset, uint64_t bytes) const {
  std::string text(bytes, '\0');
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_.get(), &text[done], bytes - done, offset + done);
    if (count == 0 || (count < 0 && errno != EINTR)) {
      fail("cannot read {}: {}.", path_.string(), count == 0 ? "it ends early" : spw::error_text());
    }
    done += std::max<ssize_t>(count, 0);
  }
  return text;
}

void LockedFile::append_lines(std::string_view lines) const {
  if (size() > 0 && read(size() - 1, 1) != "\n") write_fully(descriptor_, "\n", path_);
  const uint64_t start = size();
  try {
    write_fully(descriptor_, lines, path_);
  } catch (const Failure&) {
    const size_t whole = lines.substr(0, size() - start).rfind('\n') + 1;
    require_written(ftruncate(descriptor_.get(), static_cast<off_t>(start + whole)) == 0, path_);
    throw;
  }
  require_written(fdatasync(descriptor_.get()) == 0, path_);
}

void LockedFile::replace(const std::function<void(const Writer&)>& write_all) const {
  const std::filesystem::path target = canonical(path_);
  // The lock makes the name ours, and what a killed run left under it is removed.
  const std::filesystem::path draft =
      target.parent_path() / ("." + target.filename().string() + ".spillway-merge");
  unlink(draft.c_str());
  const spw::Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  require_written(static_cast<bool>(file), draft);
  try {
    write_all([&](std::string_view bytes) { write_fully(file, bytes, draft); });
    fchmod(file.get(), status_of(descriptor_).st_mode);
    require_written(fsync(file.get()) == 0 && rename(draft.c_str(), target.c_str()) == 0, target);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace spillway
