// The model's way from the start of the server to its first request.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "openai/query.hpp"
#include "server/waiting.hpp"

namespace spillway {

struct ServedModel {
  const Engine& engine;
  const QueryReader& reader;
  const QueryDefaults& defaults;
};

// Any thread may call any function.
class Loading {
 public:
  void note_progress(std::string_view stage, uint64_t done, uint64_t total);
  // With no model if it could not be loaded.
  void finish(std::optional<ServedModel> model);

  const Wakeup& finished() const { return finished_; }
  std::optional<ServedModel> model() const;
  // {"status": "loading", "stage": ..., "done_bytes": ..., "total_bytes": ...}
  std::string progress_text() const;

 private:
  Wakeup finished_;
  mutable std::mutex mutex_;
  std::optional<ServedModel> model_;
  std::string stage_ = "starting";
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace spillway
