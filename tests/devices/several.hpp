#pragma once

#include "stories/stories.hpp"
#include "support/converted_model.hpp"

namespace spillway::test {

// On instances of kernels-cpu, or on a machine with three small "lazy" GPUs.
inline Pipeline several(const std::string& kernels, const std::string& model, Keys keys) {
  if (kernels == "lazy") {
    keys.insert(keys.begin(), {"kernels.device.options", "{gpus: 3, memory: 24MiB}"});
  }
  return converted_pipeline(model, keys, kernels);
}

inline uint64_t bytes_computed(const DeviceUse& use) {
  return use.traffic[Road::device] + use.traffic[Road::link];
}

inline void expect_plain_logits(Engine& engine, const std::string& model, const Request& request) {
  Engine plain(converted_pipeline(model));
  EXPECT_EQ(generate(engine, request).ending->logits_hash,
            generate(plain, request).ending->logits_hash);
}

}  // namespace spillway::test
