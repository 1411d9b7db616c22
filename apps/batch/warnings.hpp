#pragma once

#include <set>
#include <string>

#include "batch/progress.hpp"
#include "openai/fields.hpp"

namespace spillway {

// Each is said once. There is a limit for each kind, so that none crowds out another.
class BatchWarnings {
 public:
  explicit BatchWarnings(ProgressDisplay& display) : display_(display) {}

  void always(const std::string& message);
  void bad_line(const std::string& message);
  // A near miss of a parameter is always named.
  void unknown_field(const UnknownField& field);

 private:
  ProgressDisplay& display_;
  std::set<std::string> said_;
  size_t bad_lines_ = 0;
  size_t unknown_fields_ = 0;
};

}  // namespace spillway
