// Writes the experts that each token chose: {"tok": N, "layers": [[ids], ...]}, a line for each.
#pragma once

#include <filesystem>
#include <fstream>
#include <span>
#include <vector>

namespace spillway {

class RoutingRecord {
 public:
  explicit RoutingRecord(const std::filesystem::path& path);

  // The layers come in order. `choices` has `chosen` for each token, from `first_token` of the
  // pass.
  void add(size_t first_token, std::span<const uint32_t> choices, size_t chosen);
  void begin_pass() { lines_.clear(); }
  void end_pass();

 private:
  std::filesystem::path path_;
  std::ofstream file_;
  std::vector<std::string> lines_;
  uint64_t tokens_ = 0;
};

}  // namespace spillway
