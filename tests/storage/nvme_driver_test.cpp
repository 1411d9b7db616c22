// The NVMe driver against the software controller.
#include "base/log.hpp"
#include "harness.hpp"
#include "spillway/extent_map.hpp"

namespace spillway::test {

namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr const char* simulated = "storage-vfio-sim";

// The parameter is the issuer. Block 3000 lies outside the pages that are compared at opening.
class NvmeFault : public StorageTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    if (GetParam() != std::string("gpu")) return;
    const std::string obstacle = outcome_of([&] { create(simulated, {{"issuer", "gpu"}}); });
    for (const char* absence : {"cannot use the GPU", "need a build with CUDA"}) {
      if (obstacle.find(absence) != std::string::npos) GTEST_SKIP() << obstacle;
    }
  }

  PluginOptions with(const std::string& fault, int count) const {
    return {{"issuer", GetParam()},
            {"fault", fault},
            {"fault_block", "3000"},
            {"fault_count", std::to_string(count)},
            {"timeout_ms", fault == "silence" || fault == "hang" ? "300" : "10000"},
            {"retries", "2"}};
  }
  std::string log_of_success(const PluginOptions& options) const {
    return log_of([&] { EXPECT_TRUE(read_through(simulated, options) == content); });
  }
  // The command that holds block 3000 reads 512 KiB from block 2048.
  auto failure_because(const std::string& cause) const {
    return StartsWith("failed: cannot read 524288 bytes of " + path + " from block 2048: " + cause);
  }
};

TEST_P(NvmeFault, AnErrorThatPassesIsRetried) {
  const std::string log = log_of_success(with("error", 2));
  EXPECT_THAT(log, HasSubstr("from block 2048 again: the drive reports status 0x281"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 2);
}

TEST_P(NvmeFault, AnErrorThatStaysNamesTheBlockAndLeavesTheDriveUsable) {
  DriveQueue storage(create(simulated, with("error", 3)));
  const uint32_t shard = storage.open(path).shard;
  const auto read_all = [&] { return read_range(storage, shard, 0, content.size()); };
  EXPECT_THAT(outcome_of(read_all), failure_because("the drive reports status 0x281"));
  EXPECT_TRUE(read_all() == content);
}

TEST_P(NvmeFault, ASilentDriveIsResetAndReadAgain) {
  EXPECT_THAT(log_of_success(with("silence", 1)),
              HasSubstr("did not answer within 300 ms, and was reset"));
}

TEST_P(NvmeFault, ADriveThatStaysSilentFails) {
  EXPECT_THAT(outcome_of([&] { read_through(simulated, with("silence", 100)); }),
              failure_because("the drive did not answer"));
}

TEST_P(NvmeFault, ADrainOutlastsTheLateDataOfASilentRead) {
  PluginOptions options = with("silence", 1);
  options["ready_delay_ms"] = "50";
  const Pages buffer(page_bytes);
  {
    const Plugin plugin = create(simulated, options);
    const auto& table = plugin.table<spw_storage>(SPW_STORAGE_INTERFACE);
    spw_shard shard{.size = sizeof shard};
    plugin.call(table.open, path.c_str(), &shard);
    plugin.call(table.register_buffer, buffer.data(), page_bytes, SPW_MEMORY_HOST);
    const spw_read read{sizeof read, shard.id, 3000 * 512, page_bytes, buffer.data()};
    plugin.call(table.submit, std::array{&read}.data(), 1);
    table.drain(plugin.self());
    ASSERT_EQ(std::memcmp(buffer.data(), &content[3000 * 512], page_bytes), 0);
    std::memset(buffer.data(), 0, page_bytes);
  }
  EXPECT_EQ(std::count(buffer.data(), buffer.data() + page_bytes, std::byte{0}), page_bytes);
}

TEST_P(NvmeFault, AFatalStatusIsClearedByAReset) {
  EXPECT_THAT(log_of_success(with("crash", 1)), HasSubstr("reports a fatal error, and was reset"));
}

TEST_P(NvmeFault, ADriveThatWillNotResetIsGivenUp) {
  EXPECT_THAT(outcome_of([&] { read_through(simulated, with("hang", 1)); }),
              AllOf(StartsWith("failed: cannot read"), HasSubstr("did not reset within 1000 ms")));
}

TEST_P(NvmeFault, ADeviceThatVanishesFailsThisReadAndTheNext) {
  DriveQueue storage(create(simulated, with("vanish", 1)));
  const uint32_t shard = storage.open(path).shard;
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(outcome_of([&] { read_range(storage, shard, 0, content.size()); }),
                AllOf(StartsWith("failed: cannot read"), HasSubstr(path),
                      HasSubstr("has vanished from the bus")));
  }
}

INSTANTIATE_TEST_SUITE_P(Issuers, NvmeFault, testing::Values("cpu", "gpu"),
                         [](const auto& instance) { return instance.param; });

class NvmeDriver : public StorageTest {
 protected:
  std::string outcome_with(const PluginOptions& options) const {
    return outcome_of([&] { EXPECT_TRUE(read_through(simulated, options) == content); });
  }

  // Scatters the file over an image: its second MiB, then the rest, then its first MiB.
  PluginOptions mapped() {
    constexpr uint64_t part = 1 << 20;
    const uint64_t rest = content.size() - 2 * part;
    blocks = std::string(512, 'x') + content.substr(part, part) + std::string(1024, 'x') +
             content.substr(2 * part);
    blocks.resize(3 * part, 'x');
    blocks += content.substr(0, part);
    spw::MappedFile file{
        "model.gguf", content.size(), {{3 * part, part}, {512, part}, {part + 1536, rest}}, {}};
    for (uint64_t offset = 0; offset < content.size(); offset += page_bytes) {
      const std::string page = content.substr(offset, page_bytes);
      file.checksums.push_back(spw::page_checksum(std::as_bytes(std::span(page))));
    }
    map.files = {file};
    return saved();
  }
  PluginOptions saved() const {
    write_file(folder / "image", blocks);
    write_file(folder / "map", map.encode());
    return {{"image", folder / "image"}, {"map", folder / "map"}};
  }
  PluginOptions raw(const std::string& lba) const {
    write_file(folder / "image", std::string(16 * 512, 'x') + content);
    return {{"image", folder / "image"}, {"lba", lba}};
  }

  std::string blocks;
  spw::ExtentMap map{"0000:01:00.0", "SIMULATED", 1, {}};
};

TEST_F(NvmeDriver, DeletesItsQueuesAndShutsDown) {
  set_log_level(SPW_LOG_DEBUG);
  const std::string log = log_of([&] { read_through(simulated); });
  set_log_level(SPW_LOG_INFO);
  EXPECT_THAT(log, AllOf(HasSubstr("shut down in order"), Not(HasSubstr("warning"))));
}

// The controller starts out enabled and not yet ready, and stops if it is reset in that state.
TEST_F(NvmeDriver, WaitsForReadyAsLongAsTheControllerPromises) {
  EXPECT_EQ(outcome_with({{"ready_delay_ms", "200"}}), "");
  EXPECT_THAT(outcome_with({{"ready_delay_ms", "60000"}}),
              HasSubstr("did not become ready within 1000 ms"));
}

TEST_F(NvmeDriver, DoesNotRetryWhatTheDriveCallsFinal) {
  DriveQueue storage(create(simulated));
  const uint32_t shard = storage.open(path).shard;
  std::filesystem::resize_file(path, 1000);
  const std::string log = log_of([&] {
    EXPECT_THAT(outcome_of([&] { read_range(storage, shard, 0, content.size()); }),
                HasSubstr("the drive reports status 0x281"));
  });
  EXPECT_THAT(log, StartsWith("warning: " + path + " shrank"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 1);
}

TEST_F(NvmeDriver, RefusesFormatsThatItCannotRead) {
  EXPECT_THAT(outcome_with({{"metadata_size", "8"}}), HasSubstr("with 8 bytes of metadata"));
  EXPECT_THAT(outcome_with({{"block_size", "8192"}}), HasSubstr("blocks of 2^13 bytes"));
  EXPECT_THAT(outcome_with({{"namespace", "2"}}), HasSubstr("has no namespace 2"));
}

TEST_F(NvmeDriver, AnLbaIsEnoughWithoutTheFile) {
  const PluginOptions options = raw("0x10");
  EXPECT_EQ(outcome_with(options), "");
  std::filesystem::remove(path);
  EXPECT_EQ(outcome_with(options), "");
}

TEST_F(NvmeDriver, RefusesAnLbaThatDoesNotHoldTheModel) {
  EXPECT_THAT(outcome_with(raw("15")), HasSubstr("does not hold " + path + ": block 15 differs"));
  EXPECT_THAT(outcome_with(raw("-1")), HasSubstr("the lba -1 is not a block number"));
  EXPECT_THAT(outcome_with(raw("0xffffffffffffffff")), HasSubstr("is beyond the"));
  std::filesystem::remove(path);
  EXPECT_THAT(outcome_with(raw("15")), StartsWith("bad input: No GGUF starts at block 15"));
}

TEST_F(NvmeDriver, AMapIsEnoughWithoutTheFile) {
  const PluginOptions options = mapped();
  EXPECT_EQ(outcome_with(options), "");
  std::filesystem::remove(path);
  EXPECT_EQ(outcome_with(options), "");
}

TEST_F(NvmeDriver, NoticesOneStaleByteOutsideTheSamples) {
  mapped();
  blocks[(3 << 20) + 3000] ^= 1;  // in the first page, which is a sample
  EXPECT_THAT(outcome_with(saved()), HasSubstr("Block 6144 of the simulated drive does not hold"));
  mapped();
  blocks[(3 << 20) + 5000] ^= 1;
  EXPECT_THAT(outcome_with(saved()),
              HasSubstr("does not hold byte 4096 of " + path + ": the map is stale"));
}

TEST_F(NvmeDriver, RefusesAMapOfAnotherDriveOrFile) {
  mapped();
  map.serial = "OTHER";
  EXPECT_THAT(outcome_with(saved()), HasSubstr("The map is of the drive with serial OTHER"));
  map.serial = "SIMULATED";
  map.files[0].name = "other.gguf";
  EXPECT_THAT(outcome_with(saved()), HasSubstr("is not in the map, which has: other.gguf"));
  const PluginOptions options = mapped();
  write_file(path, random_bytes(content.size(), 2));
  EXPECT_THAT(outcome_with(options), HasSubstr("does not hold " + path));
}

TEST_F(NvmeDriver, RefusesADamagedMap) {
  const PluginOptions options = mapped();
  const std::string whole = map.encode();
  for (size_t at = 0; at < whole.size(); at += at < 150 ? 1 : 499) {
    std::string flipped = whole;
    flipped[at] ^= 0x40;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      write_file(folder / "map", damaged);
      EXPECT_THAT(outcome_with(options), StartsWith("bad input: " + options.at("map"))) << at;
    }
  }
}

TEST_F(NvmeDriver, RefusesAMapPastTheLimitWithoutReadingIt) {
  const PluginOptions options = mapped();
  std::filesystem::resize_file(folder / "map", spw::ExtentMap::most_bytes + 1);
  EXPECT_THAT(outcome_with(options), HasSubstr("larger than any extent map, 2 GiB"));
}

// Written out from the layout in extent_map.hpp. Later releases must go on reading it.
TEST(ExtentMapFormat, ReadsTheSampleOfVersion1) {
  const auto sample = source_root() / "tests/storage/version1.map";
  const auto map = spw::ExtentMap::load(sample);
  EXPECT_EQ(map.address, "0000:01:00.0");
  EXPECT_EQ(map.serial, "SAMPLE");
  ASSERT_EQ(map.files.size(), 1U);
  EXPECT_EQ(map.files[0].name, "model.gguf");
  EXPECT_EQ(map.files[0].bytes, 5000U);
  EXPECT_EQ(map.files[0].runs.at(1).drive_offset, uint64_t{1} << 40);
  EXPECT_THAT(map.files[0].checksums, testing::ElementsAre(7, 9));
  EXPECT_EQ(map.encode(), read_file(sample));
}

}  // namespace

}  // namespace spillway::test
