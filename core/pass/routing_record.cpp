#include "pass/routing_record.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"

namespace spillway {

RoutingRecord::RoutingRecord(const std::filesystem::path& path)
    : path_(path), file_(path, std::ios::app) {
  if (!file_) refuse("cannot write the routing to {}.", path.string());
}

void RoutingRecord::add(size_t first_token, std::span<const uint32_t> choices, size_t chosen) {
  lines_.resize(std::max(lines_.size(), first_token + choices.size() / chosen));
  for (size_t token = 0; token < choices.size() / chosen; ++token) {
    std::string& line = lines_[first_token + token];
    line += fmt::format("{}[{}]", line.empty() ? "" : ", ",
                        fmt::join(choices.subspan(token * chosen, chosen), ", "));
  }
}

void RoutingRecord::end_pass() {
  // An earlier record stays until there is something to take its place.
  if (tokens_ == 0 && is_regular_file(path_)) resize_file(path_, 0);
  for (const std::string& line : lines_) {
    file_ << fmt::format("{{\"tok\": {}, \"layers\": [{}]}}\n", tokens_++, line);
  }
  if (!file_.flush()) fail("cannot write the routing to {}.", path_.string());
}

}  // namespace spillway
