#include "nvme/whole_file.hpp"

#include "host/error.hpp"

namespace spillway::nvme {

namespace {

bool write_and_sync(const spw::Descriptor& file, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = write(file.get(), content.data(), content.size());
    if (count < 0 && errno != EINTR) return false;
    content.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return fsync(file.get()) == 0;
}

}  // namespace

WholeFile::WholeFile(std::filesystem::path path)
    : path_(std::move(path)),
      unnamed_(
          open(absolute(path_).parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0644)) {
  if (unnamed_ || errno == EOPNOTSUPP) return;
  refuse("cannot write {}: {}.", path_.string(), spw::error_text());
}

// A link replaces nothing, so the file goes by way of a draft's name.
void WholeFile::write(std::string_view content) {
  const std::string draft = fmt::format("{}.{}.partial", path_.string(), getpid());
  bool drafted = false;
  if (unnamed_) {
    const std::string source = fmt::format("/proc/self/fd/{}", unnamed_.get());
    drafted = write_and_sync(unnamed_, content) &&
              linkat(AT_FDCWD, source.c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW) == 0;
  } else {
    const spw::Descriptor named(open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0644));
    drafted = named && write_and_sync(named, content);
  }
  if (drafted && rename(draft.c_str(), path_.c_str()) == 0) return;
  const std::string cause = spw::error_text();
  unlink(draft.c_str());
  fail("cannot write {}: {}.", path_.string(), cause);
}

}  // namespace spillway::nvme
