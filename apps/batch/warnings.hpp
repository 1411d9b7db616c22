#pragma once

#include <set>
#include <string>

#include "batch/progress.hpp"

namespace spillway {

// Each is said once. There is a limit for each kind, so that none crowds out another.
class BatchWarnings {
 public:
  explicit BatchWarnings(ProgressDisplay& display) : display_(display) {}

  void always(const std::string& message);
  void bad_line(const std::string& message);
  // `description` is that of Fields::describe_unknown. A near miss of a parameter is always named.
  void unknown_field(const std::string& description);

 private:
  ProgressDisplay& display_;
  std::set<std::string> said_;
  size_t bad_lines_ = 0;
  size_t unknown_fields_ = 0;
};

}  // namespace spillway
