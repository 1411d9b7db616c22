#include "base/whole_file.hpp"

#include "base/error.hpp"

namespace spillway {

WholeFile::WholeFile(std::filesystem::path path, mode_t mode) : path_(std::move(path)) {
  std::error_code unresolved;
  target_ = weakly_canonical(absolute(path_), unresolved);
  if (unresolved) refuse("cannot write {}: {}.", path_.string(), unresolved.message());
  draft_ = fmt::format("{}.{}.partial", target_.string(), getpid());
  constexpr int flags = O_RDWR | O_CLOEXEC;
  file_ = spw::Descriptor(open(target_.parent_path().c_str(), O_TMPFILE | flags, mode));
  if (!file_ && errno == EOPNOTSUPP) {
    file_ = spw::Descriptor(open(draft_.c_str(), O_CREAT | O_EXCL | flags, mode));
    has_draft_name_ = static_cast<bool>(file_);
  }
  if (!file_) refuse("cannot write {}: {}.", path_.string(), spw::error_text());
}

WholeFile::~WholeFile() {
  if (has_draft_name_) unlink(draft_.c_str());
}

void WholeFile::require(bool written) const {
  if (!written) fail("cannot write {}: {}.", path_.string(), spw::error_text());
}

void WholeFile::write_at(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done =
        pwrite(descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (done < 0 && errno == EINTR) continue;
    require(done >= 0);
    offset += static_cast<uint64_t>(done);
    bytes = bytes.subspan(static_cast<size_t>(done));
  }
}

// A link replaces nothing, so the file goes by way of a draft's name.
void WholeFile::commit() {
  require(fsync(descriptor()) == 0);
  if (!has_draft_name_) {
    const std::string source = fmt::format("/proc/self/fd/{}", descriptor());
    require(linkat(AT_FDCWD, source.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    has_draft_name_ = true;
  }
  require(rename(draft_.c_str(), target_.c_str()) == 0);
  has_draft_name_ = false;
}

void WholeFile::write(std::string_view content) {
  write_at(0, std::as_bytes(std::span(content)));
  commit();
}

}  // namespace spillway
