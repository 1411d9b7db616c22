#include "chat/history_file.hpp"

#include <cstdio>
#include <memory>

#include "host/error.hpp"
#include "host/log.hpp"
#include "spillway/posix.hpp"

namespace spillway {

void load_history(History* entries, const std::filesystem::path& path) {
  std::error_code absent;
  if (!exists(path, absent)) return;
  HistEvent event{};
  if (!is_regular_file(path) ||
      (!is_empty(path) && history(entries, &event, H_LOAD, path.c_str()) < 0)) {
    refuse("{} exists, and cannot be read as a history. Choose another --history.", path.string());
  }
}

// libedit's own H_SAVE empties the file first, and does not notice a full disk.
bool save_history(History* entries, const std::filesystem::path& path) {
  std::error_code unresolved;
  const std::filesystem::path target = weakly_canonical(path, unresolved);
  std::string draft = target.string() + ".XXXXXX";
  const int descriptor = unresolved ? -1 : mkstemp(draft.data());
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      descriptor < 0 ? nullptr : fdopen(descriptor, "w"), std::fclose);
  HistEvent event{};
  if (file && history(entries, &event, H_SAVE_FP, file.get()) >= 0 &&
      std::fflush(file.get()) == 0 && std::ferror(file.get()) == 0 && fsync(descriptor) == 0 &&
      std::rename(draft.c_str(), target.c_str()) == 0) {
    return true;
  }
  warn("cannot write {}: {}.", path.string(), spw::error_text());
  if (descriptor >= 0) unlink(draft.c_str());
  return false;
}

}  // namespace spillway
