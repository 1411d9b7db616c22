// The option `gpu` of a plugin that runs CUDA kernels.
#pragma once

#include <algorithm>
#include <charconv>

#include "spillway/plugin.hpp"

namespace spw {

// The ordinal that `option` names, or for "auto" the first GPU that can run code for
// `least_capability`. Compute capabilities are written as in 86.
inline int choose_gpu(const std::string& option, std::span<const int> capabilities,
                      int least_capability) {
  if (capabilities.empty()) throw Failure(SPW_UNSUPPORTED, "there is no GPU");
  size_t ordinal = 0;
  if (option == "auto") {
    const auto usable =
        std::ranges::find_if(capabilities, [&](int gpu) { return gpu >= least_capability; });
    ordinal = (usable != capabilities.end() ? usable : std::ranges::max_element(capabilities)) -
              capabilities.begin();
  } else {
    const char* end = option.data() + option.size();
    const auto parsed = std::from_chars(option.data(), end, ordinal);
    if (parsed.ec != std::errc() || parsed.ptr != end || ordinal >= capabilities.size()) {
      throw Failure(SPW_BAD_INPUT, "the option gpu is " + option + "; choose auto, or from 0 to " +
                                       std::to_string(capabilities.size() - 1));
    }
  }
  if (capabilities[ordinal] >= least_capability) return static_cast<int>(ordinal);
  const auto dotted = [](int gpu) {
    return std::to_string(gpu / 10) + "." + std::to_string(gpu % 10);
  };
  throw Failure(SPW_UNSUPPORTED, "GPU " + std::to_string(ordinal) + " has compute capability " +
                                     dotted(capabilities[ordinal]) + ", and this build needs " +
                                     dotted(least_capability) +
                                     "; the release preset covers 7.5 and newer");
}

}  // namespace spw
