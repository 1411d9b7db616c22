#include "server/loading.hpp"

#include <fmt/core.h>

namespace spillway {

void Loading::note_progress(std::string_view stage, uint64_t done, uint64_t total) {
  const std::lock_guard lock(mutex_);
  // Only the verb: /health needs no key, so it names no file.
  stage_ = stage.substr(0, stage.find(' '));
  done_ = done;
  total_ = total;
}

void Loading::finish(std::optional<ServedModel> model) {
  const std::lock_guard lock(mutex_);
  if (model) model_.emplace(*model);
  finished_.raise();
}

std::optional<ServedModel> Loading::model() const {
  const std::lock_guard lock(mutex_);
  return model_;
}

std::string Loading::progress_text() const {
  const std::lock_guard lock(mutex_);
  return fmt::format(R"({{"status":"loading","stage":"{}","done_bytes":{},"total_bytes":{}}})",
                     stage_, done_, total_);
}

}  // namespace spillway
