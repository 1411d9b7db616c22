#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "memory/drive_queue.hpp"
#include "plugin/plugin_loader.hpp"
#include "support/files.hpp"

namespace spillway::test {

using PluginOptions = std::map<std::string, std::string>;

// A system call that fails with `code`, as under a container's filter or on a poor file system.
struct RefusedCall {
  long number;
  int code;
  uint32_t third_argument_has = 0;  // refused only with these bits set
};

// Runs `body` on a thread of its own, under refusals that also bind the threads that it starts.
void run_refusing(const std::vector<RefusedCall>& calls, const std::function<void()>& body);

// What `body` writes to standard error.
std::string log_of(const std::function<void()>& body);

// "bad input: MESSAGE" or "failed: MESSAGE", or "" when `body` succeeds.
std::string outcome_of(const std::function<void()>& body);

std::string random_bytes(uint64_t count, uint64_t seed = 1);

std::string read_range(DriveQueue& storage, uint32_t shard, uint64_t offset, uint64_t count);

// A file of random bytes, and a host to read it with.
class StorageTest : public testing::Test {
 protected:
  StorageTest() { write_file(path, content); }

  Plugin create(const std::string& plugin, const PluginOptions& options = {}) const {
    return host.create(choose_plugin(plugin, options));
  }
  // The whole file, through a new instance.
  std::string read_through(const std::string& plugin, const PluginOptions& options = {}) const;

  PluginLoader host;
  TemporaryFolder folder;
  std::string path = folder / "model.gguf";
  std::string content = "GGUF" + random_bytes(3'000'001);
};

}  // namespace spillway::test
