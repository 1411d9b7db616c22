// The program itself, with every weight read from storage in every pass.
#include <sys/wait.h>

#include "harness.hpp"

namespace spillway::test {

namespace {

using testing::HasSubstr;

class StreamedRun : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_TEST_DATA(); }

  // `flags` is shell text. Returns the exit status.
  int run(const std::string& flags) {
    const int status = std::system(
        fmt::format(
            "cd '{}' && '{}' run -m '{}' -p 'Once upon a time' -n 8 -t 0 --json {} >out 2>err",
            folder.path().string(), built("bin/spillway").string(), model.string(), flags)
            .c_str());
    out = read_file(folder / "out");
    err = read_file(folder / "err");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::string hash_of(const std::string& flags) {
    EXPECT_EQ(run(flags), 0) << flags << "\n" << err;
    EXPECT_THAT(out, testing::ContainsRegex(R"("device": ?0, ?"host": ?0, ?"storage": ?[1-9])"));
    const size_t start = out.find("logits_hash");
    return out.substr(start, out.find(',', start) - start);
  }

  static std::string on_the_cpu(const std::string& storage) {
    return "--set kernels.device.plugin=kernels-cpu --vram 16MiB --set tiers.device.weights=0 "
           "--set tiers.host.weights=0 --set policies.draft.plugin=none --set 'tiers.storage={" +
           storage + "}'";
  }

  TemporaryFolder folder;
  std::filesystem::path model = data_file("stories260K/stories-wide-Q4_K_M.gguf");
  std::string out;
  std::string err;
};

TEST_F(StreamedRun, GivesTheSameLogitsThroughEveryPlugin) {
  const std::string expected = hash_of(on_the_cpu("plugin: storage-mmap"));
  for (const char* storage :
       {"plugin: storage-uring", "plugin: storage-uring, options: {simulate_bandwidth: 1GB}",
        "plugin: storage-vfio-sim, options: {block_size: 4096}",
        "plugin: storage-vfio-sim, options: {fault: crash, fault_block: 5000, "
        "fault_skips: 3}"}) {
    EXPECT_EQ(hash_of(on_the_cpu(storage)), expected) << storage;
  }
  EXPECT_THAT(err, HasSubstr("was reset"));
}

TEST_F(StreamedRun, FailsWithNoTextWhenTheDriveVanishesInALaterPass) {
  EXPECT_EQ(run(on_the_cpu("plugin: storage-vfio-sim, options: {fault: vanish, fault_block: 5000, "
                           "fault_skips: 4}")),
            1);
  EXPECT_EQ(out, "");
  EXPECT_THAT(err, testing::ContainsRegex("Q4_K_M.gguf from block [0-9]+: .* has vanished"));
}

TEST_F(StreamedRun, GivesTheSameLogitsOnAGpuWhoeverIssuesTheReads) {
  const PluginLoader host;
  if (const auto obstacle = host.obstacle("kernels-cuda")) GTEST_SKIP() << *obstacle;
  const std::string headline =
      fmt::format("--config '{}' ", (source_root() / "configs/storage-vfio-sim.yaml").string());
  const std::string expected = hash_of(headline + "--set tiers.storage.plugin=storage-mmap");
  EXPECT_EQ(hash_of(headline), expected);
  EXPECT_EQ(hash_of(headline + "--set tiers.storage.options.issuer=cpu"), expected);
  if (host.obstacle("storage-gds")) return;
  EXPECT_EQ(hash_of(headline + "--set tiers.storage.plugin=storage-gds"), expected);
  EXPECT_THAT(err, testing::ContainsRegex("compatibility mode|the direct path"));
}

}  // namespace

}  // namespace spillway::test
