// What the plugins that read files have in common.
#include <sys/syscall.h>

#include <fstream>

#include "harness.hpp"
#include "spillway/posix.hpp"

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
  Storage storage(create(GetParam()));
  const uint32_t shard = storage.open(path).shard;
  for (const uint64_t offset : {1, 4095, 1'000'003}) {
    EXPECT_TRUE(read_range(storage, shard, offset, 2'000'001) == content.substr(offset, 2'000'001));
  }
}

TEST_P(FilePlugin, OpensAnEmptyFile) {
  write_file(path, "");
  EXPECT_EQ(Storage(create(GetParam())).open(path).bytes, 0U);
}

TEST_P(FilePlugin, RefusesAFolderAndAPipe) {
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  Storage storage(create(GetParam()));
  for (const std::string name : {folder.path(), folder / "pipe"}) {
    EXPECT_EQ(outcome_of([&] { storage.open(name); }),
              "bad input: " + name + " is not a regular file");
  }
}

TEST_P(FilePlugin, FailsWhenTheFileIsRewrittenAtTheSameSize) {
  std::filesystem::last_write_time(path, {});
  Storage storage(create(GetParam()));
  const uint32_t shard = storage.open(path).shard;
  write_file(path, random_bytes(content.size(), 2));
  EXPECT_THAT(outcome_of([&] { read_range(storage, shard, 0, 100); }),
              StartsWith("failed: " + path + " was modified"));
}

TEST_P(FilePlugin, KeepsReadingAFileThatWasReplacedByRenaming) {
  Storage storage(create(GetParam()));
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
    pread_limits = {0, 8192, 0, 0, direct ? 4608U : 1U};
    file.read(0, content.size(), out.data());
    EXPECT_TRUE(pread_limits.empty());
    EXPECT_EQ(std::memcmp(out.data(), content.data(), content.size()), 0);
  }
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
  Storage storage(create("storage-mmap"));
  const uint32_t shard = storage.open(path).shard;
  const uint64_t before = mapped_kib();
  ASSERT_TRUE(read_range(storage, shard, 0, content.size()) == content);
  EXPECT_LT(mapped_kib(), before + 8192);
}

TEST_F(StorageTest, TheMappingIsOfferedOnlyWhenAskedFor) {
  Storage plain(create("storage-mmap"));
  EXPECT_EQ(plain.shard(plain.open(path).shard).in_place, nullptr);
  Storage offering(create("storage-mmap", {{"in_place", "true"}}));
  const void* mapping = offering.shard(offering.open(path).shard).in_place;
  ASSERT_NE(mapping, nullptr);
  EXPECT_EQ(std::memcmp(mapping, content.data(), content.size()), 0);
}

}  // namespace

}  // namespace spillway::test
