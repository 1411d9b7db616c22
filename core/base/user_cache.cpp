#include "base/user_cache.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/whole_file.hpp"

namespace spillway {

std::filesystem::path cache_path(const std::string& name) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache == '/') return std::filesystem::path(cache) / "spillway" / name;
  return home != nullptr ? std::filesystem::path(home) / ".cache/spillway" / name : "";
}

void save_in_cache(const std::string& name, std::string_view content) {
  const std::filesystem::path file = cache_path(name);
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  try {
    if (!file.empty()) WholeFile(file).write(content);
  } catch (const Failure& failure) {
    debug("{}", failure.what());
  }
}

}  // namespace spillway
