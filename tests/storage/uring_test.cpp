#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>

#include "base/units.hpp"
#include "harness.hpp"
#include "storage-uring/drives.hpp"

namespace spillway::test {

namespace {

using spw::uring::Drive;
using testing::HasSubstr;

class Uring : public StorageTest {
 protected:
  std::string write_copy(const std::string& name, const std::string& bytes) const {
    std::filesystem::create_directories(folder / "other");
    write_file(folder / "other" / name, bytes);
    return folder / "other" / name;
  }
};

TEST_F(Uring, SaysSoAndRunsWhereIoUringIsRefused) {
  const auto read = [&] { EXPECT_TRUE(read_through("storage-uring") == content); };
  for (const long call : {SYS_io_uring_setup, SYS_io_uring_enter}) {
    EXPECT_THAT(log_of([&] {
                  run_refusing({{call, EPERM}}, read);
                }),
                HasSubstr("io_uring is refused here (Operation not permitted)"));
  }
}

TEST_F(Uring, SaysSoAndRunsWhereDirectReadsAreRefused) {
  const auto read = [&] { EXPECT_TRUE(read_through("storage-uring") == content); };
  EXPECT_THAT(log_of([&] {
                run_refusing({{SYS_fcntl, EINVAL, O_DIRECT}}, read);
              }),
              HasSubstr(path + " refuses O_DIRECT"));
}

// Registering stops all reads for a while, and a cache of experts has hundreds of blocks.
TEST_F(Uring, RegistersOnlyABufferThatIsFilledAgainAndAgain) {
  DriveQueue storage(create("storage-uring"));
  const uint32_t shard = storage.open(path).shard;
  const auto buffer = std::make_shared<ReadBuffer>(storage, 16 * page_bytes);
  const auto is_registered_after = [&](int fillings) {
    for (int i = 0; i < fillings; ++i) {
      storage.wait(storage.submit(
          {.reads = {{{shard, 0, buffer->size()}, buffer->data()}}, .buffer = buffer}));
    }
    std::string files;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fdinfo"))
      files += read_file(entry);
    return files.find(fmt::format("{}/", static_cast<void*>(buffer->data()))) != std::string::npos;
  };
  EXPECT_FALSE(is_registered_after(8));
  EXPECT_TRUE(is_registered_after(1));
}

TEST_F(Uring, ReadsFromEveryCopy) {
  // One byte of every page tells the copies apart, except in the pages by which they are compared.
  content = std::string(128 * 32 * page_bytes - 31 * page_bytes, 'a');
  std::string marked = content;
  for (uint64_t page = 0; page * page_bytes < marked.size(); ++page) {
    if (page % 32 != 0) marked[page * page_bytes] = 'b';
  }
  write_file(path, content);
  const std::string copy = write_copy("model.gguf", marked);
  for (const std::string& place : {copy, (folder / "other").string()}) {
    const PluginOptions options{{"copies", place}, {"request_size", "16KiB"}};
    const auto from_copy = std::ranges::count(read_through("storage-uring", options), 'b');
    EXPECT_GT(from_copy, 0);
    EXPECT_LT(from_copy, std::ranges::count(marked, 'b'));
  }
}

TEST_F(Uring, RefusesACopyThatDiffers) {
  const auto outcome_with = [&](const std::string& copy) {
    return outcome_of([&] { read_through("storage-uring", {{"copies", copy}}); });
  };
  EXPECT_EQ(outcome_with(write_copy("renamed.gguf", content)), "");
  EXPECT_THAT(outcome_with(write_copy("model.gguf", content.substr(0, 1000))),
              HasSubstr("other/model.gguf is no copy of " + path + ": it has 1000 bytes"));
  std::string other = content;
  other.back() ^= 1;
  EXPECT_THAT(outcome_with(write_copy("model.gguf", other)), HasSubstr("they differ"));
  EXPECT_THAT(outcome_with(folder / "nowhere"), HasSubstr("nowhere: No such file"));
  std::filesystem::remove(folder / "other/model.gguf");
  ASSERT_EQ(mkfifo((folder / "other/pipe").c_str(), 0600), 0);
  EXPECT_EQ(outcome_with(folder / "other/pipe"),
            "bad input: " + (folder / "other/pipe").string() + " is not a regular file");
}

TEST_F(Uring, RefusesMoreThan31Copies) {
  PluginChoice choice = choose_plugin("storage-uring", {{"copies", path}});
  choice.options["copies"].items.assign(31, path);
  EXPECT_EQ(outcome_of([&] { host.create(choice); }), "");
  choice.options["copies"].items.push_back(path);
  EXPECT_EQ(outcome_of([&] { host.create(choice); }),
            "bad input: the option copies lists 32 places; the most is 31");
}

TEST_F(Uring, RefusesADepthOfZero) {
  EXPECT_EQ(outcome_of([&] {
              create("storage-uring", {{"depth", "0"}});
            }),
            "bad input: the option depth is 0; choose from 1 to 1024");
}

TEST(SimulatedDrive, PaysItsLatencyOnlyWhenItsQueueHasRunDry) {
  Drive drive({2'000'000'000, 80'000});
  EXPECT_EQ(drive.start(1'000'000, 0), 580'000U);
  EXPECT_EQ(drive.start(1'000'000, 100'000), 1'080'000U);
  EXPECT_EQ(drive.start(4'000, 9'000'000), 9'082'000U);
}

TEST(SeveralDrives, EachServesItsShareOfTheSpeed) {
  // On a made-up clock, 32 pieces are kept under way at drives of 7, 3 and 0.5 GB/s.
  std::array drives{Drive({7'000'000'000}), Drive({3'000'000'000}), Drive({500'000'000})};
  std::array<double, 3> served{};
  std::multimap<uint64_t, size_t> under_way;
  uint64_t now = 0;
  constexpr int pieces = 10'500;
  for (int piece = 0; piece < pieces; ++piece) {
    if (under_way.size() == 32) {
      const auto finished = under_way.extract(under_way.begin());
      now = finished.key();
      drives.at(finished.mapped()).finish(MiB, now);
    }
    const auto by_wait = [&](const Drive& drive) { return drive.expected_ns(MiB, now); };
    const size_t chosen = std::ranges::min_element(drives, {}, by_wait) - drives.begin();
    under_way.emplace(drives.at(chosen).start(MiB, now), chosen);
    ++served.at(chosen);
  }
  EXPECT_NEAR(served[0], 7000, 70);
  EXPECT_NEAR(served[1], 3000, 70);
  EXPECT_NEAR(served[2], 500, 70);
  EXPECT_GT(static_cast<double>(pieces * MiB) / static_cast<double>(now), 0.98 * 10.5);
}

}  // namespace

}  // namespace spillway::test
