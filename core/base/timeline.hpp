#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace spillway {

// Writes spans in the Trace Event format, which Perfetto opens. Any thread may add one.
class Timeline {
 public:
  explicit Timeline(const std::filesystem::path& path);
  ~Timeline();

  void add(std::string_view track, std::string_view name, uint64_t start_ns, uint64_t end_ns);

  // The next span on that track gets this name.
  void name_next(const std::string& track, std::string name);

 private:
  std::mutex mutex_;
  std::filesystem::path path_;
  std::ofstream file_;
  uint64_t origin_ns_;
  std::map<std::string, std::deque<std::string>, std::less<>> next_names_;
  std::map<std::string, size_t, std::less<>> tracks_;
};

}  // namespace spillway
