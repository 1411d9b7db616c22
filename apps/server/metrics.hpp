#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "engine/report.hpp"
#include "server/dispatcher.hpp"

namespace spillway {

// Any thread may call any function.
class Metrics {
 public:
  void count_response(int status);
  void time_first_token(double seconds);
  void time_request(double seconds);

  // In Prometheus's text format, version 0.0.4.
  std::string text(const GeneratorFigures& figures, const std::vector<DeviceUse>& gpus) const;

 private:
  class Histogram {
   public:
    void add(double seconds);
    std::string text(std::string_view name, std::string_view help) const;

   private:
    static constexpr std::array bounds = {0.03, 0.1, 0.3, 1., 3., 10., 30., 100., 300., 1000.};
    std::array<uint64_t, bounds.size()> at_most_{};
    uint64_t count_ = 0;
    double sum_ = 0;
  };

  mutable std::mutex mutex_;
  std::map<int, uint64_t> responses_;
  Histogram first_token_;
  Histogram request_;
};

}  // namespace spillway
