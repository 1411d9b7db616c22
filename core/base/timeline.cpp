#include "base/timeline.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace spillway {

namespace {

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Timeline::Timeline(const std::filesystem::path& path)
    : path_(path), file_(path), origin_ns_(now_ns()) {
  if (!file_) refuse("cannot write the timeline to {}.", path.string());
  file_ << R"([{"ph":"M","pid":1,"name":"process_name","args":{"name":"spillway"}})";
}

Timeline::~Timeline() {
  if (!(file_ << "]\n").flush()) warn("the timeline in {} is incomplete.", path_.string());
}

void Timeline::name_next(const std::string& track, std::string name) {
  const std::lock_guard lock(mutex_);
  next_names_[track].push_back(std::move(name));
}

void Timeline::add(std::string_view track, std::string_view name, uint64_t start_ns,
                   uint64_t end_ns) {
  const std::lock_guard lock(mutex_);
  std::string named;
  if (const auto next = next_names_.find(track);
      next != next_names_.end() && !next->second.empty()) {
    name = named = std::move(next->second.front());
    next->second.pop_front();
  }
  auto found = tracks_.find(track);
  if (found == tracks_.end()) {
    found = tracks_.emplace(track, tracks_.size() + 1).first;
    file_ << ",\n"
          << fmt::format(
                 R"({{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":{}}}}})",
                 found->second, json_string(track));
  }
  const auto microseconds = [](uint64_t from, uint64_t to) {
    return static_cast<double>(static_cast<int64_t>(to - from)) * 1e-3;
  };
  file_ << ",\n"
        << fmt::format(R"({{"ph":"X","pid":1,"tid":{},"name":{},"ts":{:.1f},"dur":{:.1f}}})",
                       found->second, json_string(name), microseconds(origin_ns_, start_ns),
                       microseconds(start_ns, end_ns));
}

}  // namespace spillway
