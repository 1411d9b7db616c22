#include "server/metrics.hpp"

#include <fmt/core.h>

#include "base/machine.hpp"

namespace spillway {
namespace {

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP spillway_{0} {1}\n# TYPE spillway_{0} {2}\n", name, help, type);
}

}  // namespace

void Metrics::count_response(int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[status];
}

void Metrics::time_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  first_token_.add(seconds);
}

void Metrics::time_request(double seconds) {
  const std::lock_guard lock(mutex_);
  request_.add(seconds);
}

std::string Metrics::text(const GeneratorFigures& figures,
                          const std::vector<DeviceUse>& gpus) const {
  std::string text;
  const auto head = [&](std::string_view name, std::string_view help) {
    text += metric_heading(name, name.ends_with("_total") ? "counter" : "gauge", help);
  };
  const auto add_for_gpus = [&](std::string_view name, auto value_of, std::string_view help) {
    head(name, help);
    for (const DeviceUse& gpu : gpus) {
      text += fmt::format("spillway_{}{{gpu=\"{}\"}} {}\n", name, gpu.number, value_of(gpu));
    }
  };
  const auto add = [&](std::string_view name, auto value, std::string_view help) {
    head(name, help);
    text += fmt::format("spillway_{} {}\n", name, value);
  };
  const GeneratorTotals& totals = figures.totals;
  add("prompt_tokens_total", totals.prompt_tokens, "Prompt tokens computed.");
  add("cached_tokens_total", totals.cached_tokens, "Prompt tokens reused.");
  add("generated_tokens_total", totals.generated_tokens, "Tokens generated.");
  add("drafted_tokens_total", totals.drafted_tokens, "Tokens that a draft proposed.");
  add("accepted_tokens_total", totals.accepted_tokens, "Drafted tokens that were kept.");
  add("passes_total", figures.passes, "Passes of the main model.");
  add("prompt_seconds_total", totals.prompt_seconds, "Time in passes with part of a prompt.");
  add("decode_seconds_total", totals.decode_seconds, "Time in the other passes.");
  add("sequences_running", figures.running, "Sequences that take part in passes.");
  add("sequences_waiting", figures.waiting, "Sequences that wait for room.");
  add("sequences_paused", figures.paused, "Sequences that wait for their client to read.");
  add("memory_bytes", anonymous_ram(), "Resident RAM, without mapped files.");
  add("state_device_bytes", totals.state_bytes[Tier::device], "Cached state in VRAM.");
  add("state_host_bytes", totals.state_bytes[Tier::ram], "RAM taken for cached state.");
  add_for_gpus("gpu_weight_bytes", std::mem_fn(&DeviceUse::weight_bytes), "Weights in its VRAM.");
  add_for_gpus("gpu_buffer_bytes", std::mem_fn(&DeviceUse::buffer_bytes), "All else in its VRAM.");
  add_for_gpus(
      "gpu_link_bytes_total", [](const DeviceUse& gpu) { return gpu.traffic[Road::link]; },
      "Weights and state streamed to it.");
  text += metric_heading("cached_tokens_by_tier_total", "counter", "By where their state lay.");
  for (const auto& [tier, name] :
       {std::pair(Tier::device, "device"), {Tier::ram, "host"}, {Tier::storage, "storage"}}) {
    text += fmt::format("spillway_cached_tokens_by_tier_total{{tier=\"{}\"}} {}\n", name,
                        totals.cached_from[tier]);
  }

  const std::lock_guard lock(mutex_);
  text += metric_heading("responses_total", "counter", "By HTTP status; 499 if the client left.");
  for (const auto& [status, count] : responses_) {
    text += fmt::format("spillway_responses_total{{status=\"{}\"}} {}\n", status, count);
  }
  return text + first_token_.text("first_token_seconds", "From a request to its first token.") +
         request_.text("request_seconds", "From a request to its last token.");
}

void Metrics::Histogram::add(double seconds) {
  for (size_t bucket = 0; bucket < bounds.size(); ++bucket) {
    if (seconds <= bounds[bucket]) ++at_most_[bucket];
  }
  ++count_;
  sum_ += seconds;
}

std::string Metrics::Histogram::text(std::string_view name, std::string_view help) const {
  std::string text = metric_heading(name, "histogram", help);
  for (size_t bucket = 0; bucket < bounds.size(); ++bucket) {
    text +=
        fmt::format("spillway_{}_bucket{{le=\"{}\"}} {}\n", name, bounds[bucket], at_most_[bucket]);
  }
  return text + fmt::format(
                    "spillway_{0}_bucket{{le=\"+Inf\"}} {1}\nspillway_{0}_sum {2}\n"
                    "spillway_{0}_count {1}\n",
                    name, count_, sum_);
}

}  // namespace spillway
