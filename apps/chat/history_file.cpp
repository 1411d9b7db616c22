#include "chat/history_file.hpp"

#include <cstdio>
#include <memory>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/whole_file.hpp"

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
  try {
    WholeFile file(path, 0600);
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(
        fdopen(dup(file.descriptor()), "w"), std::fclose);
    HistEvent event{};
    if (!stream || history(entries, &event, H_SAVE_FP, stream.get()) < 0 ||
        std::fflush(stream.get()) != 0 || std::ferror(stream.get()) != 0) {
      fail("cannot write {}: {}.", path.string(), spw::error_text());
    }
    file.commit();
  } catch (const Failure& failure) {
    warn("{}", failure.what());
    return false;
  }
  return true;
}

}  // namespace spillway
