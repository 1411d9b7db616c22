#include "base/machine.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

// Empty for a missing file, and for "max" or -1, which stand for no limit.
std::optional<uint64_t> first_number(const fs::path& path) {
  int64_t value = 0;
  if (std::ifstream(path) >> value && value >= 0) return value;
  return std::nullopt;
}

std::optional<uint64_t> labelled_number(const fs::path& path, std::string_view label) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string word;
    uint64_t value = 0;
    if (std::istringstream(line) >> word >> value && word == label) return value;
  }
  return std::nullopt;
}

// The process's group and its ancestors, whose limits all apply, in cgroup v2 and v1.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(file, id, ':') &&
                                           std::getline(file, controllers, ':') &&
                                           std::getline(file, group);) {
    const bool listed =
        fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos;
    if (!controllers.empty() && !listed) continue;
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const fs::path& part : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

std::optional<uint64_t> cgroup_headroom(const fs::path& folder) {
  const bool unified = fs::exists(folder / "memory.current");
  auto limit = first_number(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
  if (const auto throttled_above = first_number(folder / "memory.high")) {
    limit = std::min(*throttled_above, limit.value_or(*throttled_above));
  }
  const auto used = first_number(folder / (unified ? "memory.current" : "memory.usage_in_bytes"));
  if (!limit || !used) return std::nullopt;
  uint64_t room = *limit;
  for (const std::string list : {"active_file", "inactive_file"}) {
    room += labelled_number(folder / "memory.stat", unified ? list : "total_" + list).value_or(0);
  }
  return std::min(*limit, less(room, *used));
}

std::optional<uint64_t> cgroup_cores(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

}  // namespace

uint32_t usable_cores(const fs::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  std::set<uint64_t> first_siblings;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto list =
        fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    first_siblings.insert(first_number(root / list).value_or(cpu));
  }
  uint64_t cores = first_siblings.size();
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    cores = std::min(cores, cgroup_cores(folder).value_or(cores));
  }
  return std::max<uint32_t>(cores, 1);
}

uint64_t available_ram(const fs::path& root) {
  const auto available = labelled_number(root / "proc/meminfo", "MemAvailable:");
  if (!available) fail("cannot read MemAvailable from /proc/meminfo. Is /proc mounted?");
  rlimit addresses{};
  getrlimit(RLIMIT_AS, &addresses);
  const uint64_t mapped = labelled_number(root / "proc/self/status", "VmSize:").value_or(0) * KiB;
  uint64_t bytes = std::min(*available * KiB, less(addresses.rlim_cur, mapped));
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    bytes = std::min(bytes, cgroup_headroom(folder).value_or(bytes));
  }
  return bytes;
}

uint64_t anonymous_ram() {
  return labelled_number("/proc/self/status", "RssAnon:").value_or(0) * KiB;
}

}  // namespace spillway
