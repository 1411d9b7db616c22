#include "engine/sampling_defaults.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace spillway {
namespace {

std::vector<Token> suppressed_tokens(const Metadata& metadata, uint64_t vocabulary) {
  const auto ids = metadata.find<Metadata::Integers>("tokenizer.ggml.suppress_tokens");
  std::vector<Token> tokens;
  for (const int64_t id : ids.value_or(Metadata::Integers())) {
    // A text-only file may list the image and audio tokens that it was stripped of.
    if (static_cast<uint64_t>(id) < vocabulary) tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

}  // namespace

SamplingSettings read_sampling_defaults(const Metadata& metadata, uint64_t vocabulary) {
  SamplingSettings settings{.suppressed = suppressed_tokens(metadata, vocabulary)};
  // Other runtimes switch a setting off with a value past the end of its range, such as top_k -1.
  const auto read = [&]<class Number>(const std::string& name, Number& setting, double lowest,
                                      double highest) {
    const std::string key = "general.sampling." + name;
    const double value = metadata.find<double>(key).value_or(setting);
    if (std::isnan(value)) {
      refuse("{}: {} is not a number. Convert the model again.", metadata.origin(), key);
    }
    setting = static_cast<Number>(std::clamp(value, lowest, highest));
  };
  read("temp", settings.temperature, 0, 100);
  read("top_k", settings.top_k, 0, INT32_MAX);
  read("top_p", settings.top_p, 0, 1);
  read("min_p", settings.min_p, 0, 1);
  read("penalty_last_n", settings.repeat_window, -1, INT32_MAX);
  read("penalty_repeat", settings.repeat_penalty, 0, 100);
  if (settings.repeat_penalty < 0.01F) settings.repeat_penalty = 1;
  return settings;
}

}  // namespace spillway
