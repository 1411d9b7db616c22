#include "server/watchdog.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "engine/engine.hpp"

namespace spillway {
namespace {

constexpr int failures_before_trial = 3;
// Long enough to be routed to many experts.
constexpr std::string_view trial_text =
    "The quick brown fox jumps over the lazy dog, and 12 + 30 = 42. Is the sky blue?";

std::filesystem::file_time_type write_time(const std::string& path) {
  std::error_code missing;  // which has a time of its own
  return std::filesystem::last_write_time(path, missing);
}

bool has_failed(const Output& output) {
  return output.ending && output.ending->reason == Ending::Reason::error;
}

}  // namespace

Watchdog::Watchdog(Engine& engine, Generator& generator) : engine_(engine), generator_(generator) {
  for (const std::string& path : engine.paths()) {
    write_times_[path] = write_time(path);
  }
}

void Watchdog::inspect(std::vector<Output>& outputs) {
  if (std::ranges::any_of(outputs, has_failed)) {
    ++failures_in_a_row_;
    if (!lasting_failure_) lasting_failure_ = find_cause();
  } else if (std::ranges::any_of(outputs, [](const Output& output) {
               return output.ending && output.ending->generated_tokens > 0;
             })) {
    failures_in_a_row_ = 0;
  }

  const auto trial =
      std::ranges::find_if(outputs, [&](const Output& output) { return output.request == trial_; });
  if (trial != outputs.end()) {
    if (has_failed(*trial) && !lasting_failure_) {
      lasting_failure_ = "every request fails: " + trial->ending->error;
    }
    if (trial->ending) trial_.reset();
    outputs.erase(trial);
  }
  // Requests may fail through faults of their own, so a harmless one decides.
  if (failures_in_a_row_ >= failures_before_trial && !trial_ && !lasting_failure_) submit_trial();
}

std::optional<std::string> Watchdog::find_cause() const {
  for (const auto& [path, time] : write_times_) {
    if (write_time(path) != time) return path + " was modified while in use.";
  }
  // Once queued work has failed, as when a GPU falls off the bus, every wait fails.
  try {
    engine_.check_device();
  } catch (const Failure& failure) {
    if (failure.status() != SPW_NO_MEMORY) {
      return fmt::format("its device cannot recover: {}", failure.what());
    }
  }
  return std::nullopt;
}

void Watchdog::submit_trial() {
  Request request{.prompt = engine_.tokenizer().encode(trial_text),
                  .most_tokens = 4,  // enough for a draft to take part
                  .sampling = {.temperature = 0},
                  .ignore_turn_end = true,
                  .cache_scope = std::nullopt};
  request.prompt.resize(std::clamp<size_t>(request.prompt.size(), 1, engine_.context()));
  trial_ = generator_.submit(std::move(request), {.client = UINT64_MAX});
}

}  // namespace spillway
