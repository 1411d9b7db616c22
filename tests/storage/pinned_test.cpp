#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/units.hpp"
#include "harness.hpp"

namespace spillway::test {

namespace {

class Pinned : public testing::Test {
 protected:
  PluginLoader host;
  PageSource source{host.create(choose_plugin("storage-pinned"))};
};

// The flags of the mapping that starts at `address`, as proc(5) spells them.
std::string mapping_flags(const void* address) {
  const std::string maps = "\n" + read_file("/proc/self/smaps");
  const size_t entry = maps.find(fmt::format("\n{:x}-", reinterpret_cast<uintptr_t>(address)));
  const size_t flags = maps.find("VmFlags:", entry);
  return maps.substr(flags, maps.find('\n', flags) - flags);
}

TEST_F(Pinned, FillsUpAHugePageOnlyWhereThatWastesLittle) {
  EXPECT_EQ(source.footprint(1), 4 * KiB);
  EXPECT_EQ(source.footprint(16 * KiB + 1), 20 * KiB);
  EXPECT_EQ(source.footprint(2 * MiB - 8 * KiB), 2 * MiB - 8 * KiB);
  EXPECT_EQ(source.footprint(8 * MiB + 1), 8 * MiB + 4 * KiB);
  EXPECT_EQ(source.footprint(10 * MiB - 100 * KiB), 10 * MiB);
  EXPECT_EQ(source.footprint(32 * MiB + 1), 34 * MiB);
}

TEST_F(Pinned, GivesAlignedHugePagesThatAreLockedAsTheyAreTouched) {
  const Pages pages(4 * MiB, source);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(pages.data()) % (2 * MiB), 0U);
  EXPECT_THAT(mapping_flags(pages.data()), testing::HasSubstr(" lo "));
  EXPECT_THAT(mapping_flags(pages.data()), testing::HasSubstr(" hg "));
  std::vector<unsigned char> resident(pages.size() / page_bytes);
  ASSERT_EQ(mincore(pages.data(), pages.size(), resident.data()), 0);
  EXPECT_THAT(resident, testing::Each(0));
}

TEST_F(Pinned, FreesTheWholeFootprint) {
  std::byte* last_page = nullptr;
  {
    const Pages pages(32 * MiB + 1, source);
    last_page = pages.data() + pages.size() - page_bytes;
    *last_page = std::byte{1};
  }
  EXPECT_EQ(msync(last_page, page_bytes, MS_ASYNC), -1);
}

TEST_F(Pinned, SaysOnceThatLockingFailsAndGoesOn) {
  const std::string log = log_of([&] {
    run_refusing({{SYS_mlock2, ENOMEM}}, [&] {
      for (int i = 0; i < 3; ++i) *Pages(MiB, source).data() = std::byte{1};
    });
  });
  EXPECT_THAT(log, testing::HasSubstr("ulimit -l"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 1);
}

TEST_F(Pinned, FailsAnAllocationThatNoMachineHolds) {
  EXPECT_THAT(outcome_of([&] { Pages(uint64_t{1} << 60, source); }),
              testing::StartsWith("failed: cannot allocate"));
}

}  // namespace

}  // namespace spillway::test
