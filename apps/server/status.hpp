// /status: where the weights are, and how busy the link, the CPU and the drive have lately been.
#pragma once

#include <mutex>
#include <string>

#include "engine/report.hpp"
#include "server/dispatcher.hpp"

namespace spillway {

class Status {
 public:
  // For the thread that runs the passes: once the model has loaded, and after each step.
  void follow(Engine& engine, const Generator& generator);
  // As JSON. Any thread may call it, after the first `follow`.
  std::string text(const GeneratorFigures& figures) const;
  std::vector<DeviceUse> devices() const;

 private:
  // What passes have done since the start, or between two moments.
  struct Work {
    Traffic traffic;
    double seconds = 0;
    double cpu_seconds = 0;
    double read_stall_seconds = 0;
    PerDevice<uint64_t> link_bytes;

    Work since(const Work& earlier) const;
  };

  mutable std::mutex mutex_;
  std::string model_;
  uint64_t context_ = 0;
  Report report_;
  TierBytes weights_;
  std::vector<DeviceUse> devices_;
  Work total_;
  Work recent_;
  uint64_t measured_ns_ = 0;
};

}  // namespace spillway
