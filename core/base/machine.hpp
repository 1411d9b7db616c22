// What this process may use of the machine.
#pragma once

#include <cstdint>
#include <filesystem>

namespace spillway {

// `root` is where /proc and /sys are looked for.

// Physical cores within the affinity mask and the cgroup's quota.
uint32_t usable_cores(const std::filesystem::path& root = "/");

// MemAvailable, or less where a cgroup's limit or `ulimit -v` is nearer. Page cache counts as
// available.
uint64_t available_ram(const std::filesystem::path& root = "/");

// The process's own memory now: what is resident, less mapped files.
uint64_t anonymous_ram();

}  // namespace spillway
