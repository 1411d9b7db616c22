// What the plugins that read files have in common.
#include "spillway/file.hpp"

#include <sys/syscall.h>

#include <array>
#include <fstream>
#include <thread>

#include "harness.hpp"
#include "spillway/storage.hpp"

namespace {
// The linker sends this program's preads here. Each entry limits one: 0 interrupts it.
std::vector<size_t> pread_limits;
}  // namespace

extern "C" ssize_t __real_pread(int descriptor, void* out, size_t count, off_t offset);
extern "C" ssize_t __wrap_pread(int descriptor, void* out, size_t count, off_t offset) {
  if (pread_limits.empty()) return __real_pread(descriptor, out, count, offset);
  const size_t limit = pread_limits.back();
  pread_limits.pop_back();
  errno = EINTR;
  return limit == 0 ? -1 : __real_pread(descriptor, out, std::min(count, limit), offset);
}

namespace spillway::test {

namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

class FilePlugin : public StorageTest, public testing::WithParamInterface<const char*> {};

TEST_P(FilePlugin, ReadsUnalignedTensors) {
  DriveQueue storage(create(GetParam()));
  const uint32_t shard = storage.open(path).shard;
  for (const uint64_t offset : {1, 4095, 1'000'003}) {
    EXPECT_TRUE(read_range(storage, shard, offset, 2'000'001) == content.substr(offset, 2'000'001));
  }
}

TEST_P(FilePlugin, OpensAnEmptyFile) {
  write_file(path, "");
  EXPECT_EQ(DriveQueue(create(GetParam())).open(path).bytes, 0U);
}

TEST_P(FilePlugin, RefusesAFolderAndAPipe) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  DriveQueue storage(create(GetParam()));
  for (const std::string name : {folder.path(), folder / "pipe"}) {
    EXPECT_EQ(outcome_of([&] { storage.open(name); }),
              "bad input: " + name + " is not a regular file");
  }
}

TEST_P(FilePlugin, FailsWhenTheFileIsRewrittenAtTheSameSize) {
  std::filesystem::last_write_time(path, {});
  DriveQueue storage(create(GetParam()));
  const uint32_t shard = storage.open(path).shard;
  write_file(path, random_bytes(content.size(), 2));
  EXPECT_THAT(outcome_of([&] { read_range(storage, shard, 0, 100); }),
              StartsWith("failed: " + path + " was modified"));
}

// Change times count in ticks of some milliseconds.
void await_a_later_change_time() { std::this_thread::sleep_for(std::chrono::milliseconds(25)); }

TEST_P(FilePlugin, FailsWhenARewriteKeepsTheModificationTime) {
  const auto modified = std::filesystem::last_write_time(path);
  DriveQueue storage(create(GetParam()));
  const uint32_t shard = storage.open(path).shard;
  await_a_later_change_time();
  write_file(path, random_bytes(content.size(), 2));
  std::filesystem::last_write_time(path, modified);
  EXPECT_THAT(outcome_of([&] { read_range(storage, shard, 0, 100); }),
              StartsWith("failed: " + path + " was modified"));
}

TEST_P(FilePlugin, KeepsReadingAFileWhosePermissionsChange) {
  DriveQueue storage(create(GetParam()));
  const uint32_t shard = storage.open(path).shard;
  await_a_later_change_time();
  std::filesystem::permissions(path, std::filesystem::perms::owner_read);
  EXPECT_TRUE(read_range(storage, shard, 0, content.size()) == content);
}

TEST_P(FilePlugin, KeepsReadingAFileThatWasReplacedByRenaming) {
  DriveQueue storage(create(GetParam()));
  const uint32_t shard = storage.open(path).shard;
  write_file(folder / "new", "another model");
  std::filesystem::rename(folder / "new", path);
  EXPECT_EQ(read_range(storage, shard, 0, 100), content.substr(0, 100));
}

TEST_P(FilePlugin, NamesTheFileAndTheCauseOfAnInputOutputError) {
  const Plugin loaded = create(GetParam());
  run_refusing(
      {{SYS_process_vm_readv, EFAULT}, {SYS_io_uring_setup, EPERM}, {SYS_pread64, EIO}}, [&] {
        EXPECT_THAT(
            outcome_of([&] { read_through(GetParam()); }),
            AllOf(StartsWith("failed: cannot read " + path), HasSubstr("Input/output error")));
      });
}

INSTANTIATE_TEST_SUITE_P(Plugins, FilePlugin, testing::Values("storage-mmap", "storage-uring"));

TEST_F(StorageTest, AShortOrInterruptedReadIsContinued) {
  for (const bool direct : {false, true}) {
    spw::File file(path);
    if (direct) file.go_direct();
    const spw::Mapping out = spw::Mapping::anonymous(content.size());
    pread_limits = {0, 8192, 0, 0, direct ? 512U : 1U};
    file.read(0, content.size(), out.data());
    EXPECT_TRUE(pread_limits.empty());
    EXPECT_EQ(std::memcmp(out.data(), content.data(), content.size()), 0);
  }
}

// Its polls return at once, as if their time had passed, with a read only while `answers` is set.
struct SilentStorage final : spw::Storage, spw::Reader {
  using spw::Storage::Storage;
  std::unique_ptr<spw::Shard> open(const std::string& path) override {
    auto shard = std::make_unique<spw::Shard>();
    shard->name = path;
    return shard;
  }
  spw::Reader& reader() override { return *this; }
  void submit(const spw_read& /*read*/, const spw::Shard& /*shard*/) override {}
  size_t poll(uint64_t /*timeout_ns*/, std::span<uint64_t> /*tags*/) override { return answers; }
  void drain() noexcept override {}

  bool answers = false;
};

TEST(ASilentDrive, IsReportedOnceForEachSilenceOf15Seconds) {
  std::vector<std::string> log;
  const spw_host host{.context = &log, .log = [](void* lines, int32_t, const char* message) {
                        static_cast<std::vector<std::string>*>(lines)->emplace_back(message);
                      }};
  SilentStorage storage{spw::Host(&host)};
  const auto& table = *static_cast<const spw_storage*>(
      spw::Storage::find_interface<SilentStorage>(SPW_STORAGE_INTERFACE));
  const auto lines_after = [&](int seconds) {
    for (uint64_t tag = 0, count = 0; seconds > 0; --seconds) {
      spw::call(table.poll, &storage, 1'000'000'000, &tag, 1, &count);
    }
    return log.size();
  };
  spw_shard shard{sizeof shard};
  spw::call(table.open, &storage, "model.gguf", &shard);
  EXPECT_EQ(lines_after(60), 0U);

  const spw_read read{sizeof read};
  const std::array reads{&read, &read};
  spw::call(table.submit, &storage, reads.data(), reads.size());
  for (const size_t earlier : {0, 1}) {
    EXPECT_EQ(lines_after(14), earlier);
    EXPECT_EQ(lines_after(60), earlier + 1);
    storage.answers = true;
    lines_after(1);
    storage.answers = false;
  }
  EXPECT_EQ(lines_after(60), 2U);
  EXPECT_THAT(log, testing::Each(StartsWith("No read of model.gguf has finished for 15 s.")));
}

uint64_t mapped_kib() {
  std::ifstream rollup("/proc/self/smaps_rollup");
  std::map<std::string, uint64_t> fields;
  for (std::string word; rollup >> word;) {
    if (word.ends_with(':')) rollup >> fields[word];
  }
  return fields.at("Rss:") - fields.at("Anonymous:");
}

TEST_F(StorageTest, MappedPagesDoNotPileUpInTheProcess) {
  content = random_bytes(32 << 20);
  write_file(path, content);
  DriveQueue storage(create("storage-mmap"));
  const uint32_t shard = storage.open(path).shard;
  const uint64_t before = mapped_kib();
  ASSERT_TRUE(read_range(storage, shard, 0, content.size()) == content);
  EXPECT_LT(mapped_kib(), before + 8192);
}

TEST_F(StorageTest, TheMappingIsOfferedOnlyWhenAskedFor) {
  DriveQueue plain(create("storage-mmap"));
  EXPECT_EQ(plain.shard(plain.open(path).shard).in_place, nullptr);
  DriveQueue offering(create("storage-mmap", {{"unsafe_in_place", "true"}}));
  const void* mapping = offering.shard(offering.open(path).shard).in_place;
  ASSERT_NE(mapping, nullptr);
  EXPECT_EQ(std::memcmp(mapping, content.data(), content.size()), 0);
}

}  // namespace

}  // namespace spillway::test
