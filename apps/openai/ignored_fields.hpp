#pragma once

#include <mutex>
#include <set>
#include <string>

namespace spillway {

// Logs each unknown field once, up to a limit. Any thread may call it.
class IgnoredFieldLog {
 public:
  void note(const std::string& name);

 private:
  std::mutex mutex_;
  std::set<std::string> logged_;
};

}  // namespace spillway
