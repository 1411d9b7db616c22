// Tells a failure that will repeat for every request, which only a new process mends, from one that
// passes.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/generator.hpp"

namespace spillway {

// For the thread that drives the generator.
class Watchdog {
 public:
  Watchdog(Engine& engine, Generator& generator);

  // After each step. It may submit a trial request, whose outputs it takes out.
  void inspect(std::vector<Output>& outputs);
  const std::optional<std::string>& lasting_failure() const { return lasting_failure_; }

 private:
  std::optional<std::string> find_cause() const;
  void submit_trial();

  Engine& engine_;
  Generator& generator_;
  std::map<std::string, std::filesystem::file_time_type> write_times_;
  int failures_in_a_row_ = 0;
  std::optional<RequestId> trial_;
  std::optional<std::string> lasting_failure_;
};

}  // namespace spillway
