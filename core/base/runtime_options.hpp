// What an app decides about a run, besides the pipeline.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "base/tiers.hpp"

namespace spillway {

// Called often during slow work, such as "loading", and at its end with `done` equal to `total`.
// It may throw, to abandon the work.
using Progress = std::function<void(std::string_view what, uint64_t done, uint64_t total)>;

// Bytes per second of a drive that cannot be measured: an NVMe drive on PCIe 3.
inline constexpr double usual_drive_bandwidth = 3.5e9;

// A machine to plan for, in place of this one. Nothing can run on it.
struct ImaginedMachine {
  struct Card {
    std::string name;
    uint64_t vram = 0;
  };
  std::vector<Card> cards;
  std::optional<uint64_t> ram;
  Bandwidths bandwidths;
};

// When bandwidths are measured. They are cached for all but `afresh`.
enum class Survey { if_needed, always, afresh };

// Where a Generator keeps what it has computed, for later runs.
struct CacheDirectory {
  std::filesystem::path path;
  uint64_t most_bytes = uint64_t{32} << 30;
};

struct RuntimeOptions {
  std::filesystem::path trace;    // for a timeline
  std::filesystem::path routing;  // for a record of the experts that each token chose
  Progress progress = [](std::string_view, uint64_t, uint64_t) {};
  // Called between the tiles of a pass. It may throw, to abandon the pass.
  std::function<void()> checkpoint = [] {};
  Survey survey = Survey::if_needed;
  std::optional<ImaginedMachine> imagined;
  std::optional<double> drive_bandwidth;  // in place of measuring it
  std::optional<CacheDirectory> cache_directory;
  // False for a batch, whose requests may share their starts but have no next turn.
  bool conversations_return = true;
};

}  // namespace spillway
