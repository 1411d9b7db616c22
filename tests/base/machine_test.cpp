#include "base/machine.hpp"

#include "base/units.hpp"
#include "support/files.hpp"

namespace spillway::test {
namespace {

class Machine : public testing::Test {
 protected:
  Machine() { put("proc/meminfo", "MemFree: 1024 kB\nMemAvailable: 8388608 kB\n"); }
  void put(const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root_ / path).parent_path());
    write_file(root_ / path, text);
  }

  TemporaryFolder root_;
};

TEST_F(Machine, PageCacheCountsAsAvailable) { EXPECT_EQ(available_ram(root_.path()), 8 * GiB); }

TEST_F(Machine, AnAncestorsLimitAppliesAndItsPageCacheIsFree) {
  put("proc/self/cgroup", "0::/pod/job\n");
  put("sys/fs/cgroup/pod/memory.max", "1000000");
  put("sys/fs/cgroup/pod/memory.current", "900000");
  put("sys/fs/cgroup/pod/memory.stat", "anon 400000\nactive_file 200000\ninactive_file 300000\n");
  put("sys/fs/cgroup/pod/job/memory.max", "max");
  put("sys/fs/cgroup/pod/job/memory.current", "900000");
  EXPECT_EQ(available_ram(root_.path()), 600000);
}

TEST_F(Machine, TheFirstVersionOfCgroupsIsReadToo) {
  put("proc/self/cgroup", "4:memory:/job\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000");
  put("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "3000");
  put("sys/fs/cgroup/memory/job/memory.stat", "total_inactive_file 500\n");
  EXPECT_EQ(available_ram(root_.path()), 2500);
}

TEST_F(Machine, AQuotaLimitsTheCores) {
  put("proc/self/cgroup", "0::/\n");
  put("sys/fs/cgroup/cpu.max", "150000 100000");
  EXPECT_EQ(usable_cores(root_.path()), 1);
}

}  // namespace
}  // namespace spillway::test
