#include <cstring>

#include "transport.hpp"

namespace spillway::test {
namespace {

class Reads : public Transport {
 protected:
  DriveQueue::Ticket submit(DriveQueue& drive, uint64_t offset, uint64_t bytes, Priority priority,
                            std::function<bool()> may_start = {}) {
    if (!buffer_) {
      buffer_ = std::make_shared<ReadBuffer>(drive, content.size());
      drive.open(path);
    }
    return drive.submit({.reads = {{{0, offset, bytes}, buffer_->data() + offset}},
                         .priority = priority,
                         .buffer = buffer_,
                         .may_start = std::move(may_start)});
  }
  bool landed(uint64_t offset, uint64_t bytes) const {
    return std::memcmp(buffer_->data() + offset, content.data() + offset, bytes) == 0;
  }
  DriveQueue& open(const Plugin& plugin, double patience = 60) {
    return drive_.emplace(plugin, patience);
  }
  DriveQueue& slow_drive() {
    return open(plugins.create(choose_plugin("storage-uring", {{"simulate_bandwidth", "50MB"}})));
  }

 private:
  std::optional<DriveQueue> drive_;
  std::shared_ptr<ReadBuffer> buffer_;
};

TEST_F(Reads, OfEveryPriorityLandWhole) {
  DriveQueue& drive = open(plugins.create(choose_plugin("storage-uring")));
  const uint64_t bytes = 2 * MiB + page_bytes;
  for (const auto& ticket : {submit(drive, 0, bytes, Priority::background),
                             submit(drive, bytes, bytes, Priority::predicted),
                             submit(drive, 2 * bytes, bytes, Priority::needed)}) {
    drive.wait(ticket);
  }
  EXPECT_TRUE(landed(0, 3 * bytes));
  EXPECT_EQ(drive.bytes_read(), 3 * bytes);
}

TEST_F(Reads, ANeededOneFindsAtMostTwoMebibytesOfGuessesInItsWay) {
  DriveQueue& drive = slow_drive();
  const auto guess = submit(drive, MiB, 7 * MiB, Priority::predicted);
  uint64_t before = 0;
  std::atomic<bool> watched = false;
  const auto needed = submit(drive, 0, page_bytes, Priority::needed, [&] {
    before = drive.bytes_read();
    return watched && before > 0;
  });
  uint64_t after = 0;
  drive.then(needed, [&] { after = drive.bytes_read(); });
  watched = true;
  drive.wait(needed);
  EXPECT_LE(after - before, 2 * MiB + page_bytes);
  drive.wait(guess);
  EXPECT_TRUE(landed(MiB, 7 * MiB));
}

TEST_F(Reads, AGuessThatTurnsOutNeededGoesOnFromWhereItWas) {
  DriveQueue& drive = slow_drive();
  const auto guess = submit(drive, 0, 6 * MiB, Priority::predicted);
  while (drive.bytes_read() == 0) std::this_thread::yield();
  drive.prioritize(guess, Priority::needed);
  drive.wait(guess);
  EXPECT_TRUE(landed(0, 6 * MiB));
  EXPECT_EQ(drive.bytes_read(), 6 * MiB);
}

TEST_F(Reads, CancellingOneLeavesTheOthers) {
  DriveQueue& drive = slow_drive();
  const auto unstarted = submit(drive, 0, MiB, Priority::needed, [] { return false; });
  const auto started = submit(drive, MiB, 5 * MiB, Priority::predicted);
  const auto kept = submit(drive, 6 * MiB, MiB, Priority::background);
  drive.then(unstarted, [] { ADD_FAILURE(); });
  drive.cancel(unstarted);
  drive.cancel(started);
  drive.wait_for_cancelled();
  EXPECT_TRUE(DriveQueue::quiet(unstarted) && DriveQueue::quiet(started));
  EXPECT_THAT(failure_of([&] { drive.wait(unstarted); }), has_all({"cancelled"}));
  drive.wait(kept);
  EXPECT_TRUE(landed(6 * MiB, MiB));
  EXPECT_FALSE(landed(0, page_bytes));
}

TEST_F(Reads, AfterOneThatFailsTheQueueGoesOn) {
  for (const char* function : {"submit", "poll"}) {
    DriveQueue drive(faulty("storage-mmap", function, 1, 1));
    drive.open(path);
    std::string bytes(3 * MiB, 0);
    const auto read = [&] { drive.read(0, 5, std::as_writable_bytes(std::span(bytes))); };
    EXPECT_THAT(failure_of(read), has_all({function, "was made to fail"}));
    read();
    EXPECT_TRUE(bytes == content.substr(5, bytes.size()));
  }
}

TEST_F(Reads, OneThatNeverReturnsFailsWithTheFilesNameAndLeavesTheOthers) {
  DriveQueue& drive = open(faulty("storage-mmap", "lose", 1, 1), 0.3);
  const auto lost = submit(drive, 0, MiB, Priority::needed);
  EXPECT_THAT(failure_of([&] { drive.wait(lost); }), has_all({path, "has not returned for 0.3 s"}));
  EXPECT_FALSE(DriveQueue::quiet(lost));
  drive.wait(submit(drive, MiB, MiB, Priority::needed));
  EXPECT_TRUE(landed(MiB, MiB));
}

TEST_F(Reads, OneThatIsTooLateHoldsItsMemoryUntilItLands) {
  DriveQueue& drive = open(
      plugins.create(choose_plugin("storage-uring", {{"simulate_latency_us", "1000000"}})), 0.05);
  const auto late = submit(drive, 0, MiB, Priority::needed);
  EXPECT_THAT(failure_of([&] { drive.wait(late); }), has_all({"has not returned"}));
  while (!DriveQueue::quiet(late)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_TRUE(DriveQueue::failed(late));
  EXPECT_TRUE(landed(0, MiB));
}

TEST_F(Reads, AnotherPluginTakesOverUnlessTheFileWasReplaced) {
  DriveQueue& drive = open(plugins.create(choose_plugin("storage-mmap")));
  drive.wait(submit(drive, 0, MiB, Priority::needed));
  drive.switch_to(plugins.create(choose_plugin("storage-uring")));
  write_file(folder / "other", std::string(content.size(), 'x'));
  std::filesystem::rename(folder / "other", path);
  drive.switch_to(plugins.create(choose_plugin("storage-mmap")));
  EXPECT_EQ(drive.plugin().name(), "storage-uring");
  drive.wait(submit(drive, MiB, MiB, Priority::needed));
  EXPECT_TRUE(landed(0, 2 * MiB));
}

}  // namespace
}  // namespace spillway::test
