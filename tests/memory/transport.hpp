#pragma once

#include <random>

#include "memory/drive_queue.hpp"
#include "plugin/plugin_loader.hpp"
#include "support/files.hpp"
#include "support/refusals.hpp"

namespace spillway::test {

// A file of 8 MiB of random bytes, and the plugins to read it with.
class Transport : public testing::Test {
 protected:
  Transport() {
    std::ranges::generate(content, std::minstd_rand());
    write_file(path, content);
  }
  Plugin faulty(const std::string& plugin, const std::string& function, uint64_t from_call,
                uint64_t times) const {
    return plugins.create(choose_plugin(built("lib/test-plugins/faulty-" + plugin + ".so"),
                                        {{"fail", function},
                                         {"from_call", std::to_string(from_call)},
                                         {"times", std::to_string(times)}}));
  }

  PluginLoader plugins;
  TemporaryFolder folder;
  std::string path = folder / "model.gguf";
  std::string content = std::string(8 * MiB, 0);
};

}  // namespace spillway::test
