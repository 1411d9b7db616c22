// Folded files, as a simulated drive serves them.
#include <sys/syscall.h>

#include <cstring>

#include "harness.hpp"

namespace spillway::test {

namespace {

using testing::HasSubstr;

class Folded : public StorageTest {
 protected:
  // Stored are the pages a to f, and three bytes. One fold repeats b and c for five pages, and
  // another f for two.
  Folded() {
    write_file(path, sample);
    content = pages("abcbcbcbdefff") + "end";
  }

  static std::string pages(std::string_view letters) {
    std::string bytes;
    for (const char letter : letters) bytes.append(4096, letter);
    return bytes;
  }

  std::string sample = read_file(source_root() / "tests/storage/version1.folded");
  PluginOptions simulated{{"simulate_bandwidth", "7GB"}};
};

TEST_F(Folded, ASimulatedDriveServesTheWholeFileInPiecesOfAnySize) {
  for (const char* direct : {"true", "false"}) {
    for (const char* piece : {"4KiB", "12KiB", "1MiB"}) {
      simulated["direct"] = direct;
      simulated["request_size"] = piece;
      const auto read = [&] {
        EXPECT_TRUE(read_through("storage-uring", simulated) == content) << direct << piece;
      };
      read();
      log_of([&] { run_refusing({{SYS_io_uring_setup, EPERM}}, read); });
    }
  }
}

TEST_F(Folded, AReadMayStartAndEndAnywhere) {
  simulated["direct"] = "false";
  DriveQueue drive(create("storage-uring", simulated));
  const uint32_t shard = drive.open(path).shard;
  for (uint64_t offset = 1; offset < content.size(); offset += 3001) {
    const uint64_t count = std::min<uint64_t>(9000, content.size() - offset);
    EXPECT_TRUE(read_range(drive, shard, offset, count) == content.substr(offset, count)) << offset;
  }
}

TEST_F(Folded, ARealDriveServesTheBytesAsTheyAre) {
  content = sample;
  EXPECT_TRUE(read_through("storage-uring") == sample);
}

TEST_F(Folded, ADamagedOrShortOneIsRefused) {
  const auto outcome_with = [&](const std::string& bytes) {
    write_file(path, bytes);
    return outcome_of([&] { read_through("storage-uring", simulated); });
  };
  const auto refused = HasSubstr("bad input: " + path + " is a folded file that is damaged");
  EXPECT_THAT(outcome_with(sample.substr(0, sample.size() - 1)), refused);
  EXPECT_THAT(outcome_with(sample.substr(0, 40)), refused);
  // The two sizes, and the three numbers of each fold.
  for (size_t field = 0; field < 8; ++field) {
    for (const uint64_t value : {uint64_t{0}, uint64_t{4097}, UINT64_MAX - 4095}) {
      std::string damaged = sample;
      std::memcpy(&damaged[16 + 8 * field], &value, sizeof value);
      EXPECT_THAT(outcome_with(damaged), refused) << field << " " << value;
    }
  }
}

}  // namespace

}  // namespace spillway::test
