// Where kernels-cpu puts its threads, on processors that hwloc makes up, and how they share work.
#include <gtest/gtest.h>
#include <hwloc.h>
#include <sched.h>

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "kernels-cpu/cores.hpp"
#include "kernels-cpu/pool.hpp"

namespace spillway::test {
namespace {

using CpuList = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

CpuList cpu_list(const char* text) {
  CpuList cpus(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  EXPECT_EQ(hwloc_bitmap_list_sscanf(cpus.get(), text), 0);
  return cpus;
}

class Processor {
 public:
  explicit Processor(const char* description) {
    EXPECT_EQ(hwloc_topology_init(&topology_), 0);
    EXPECT_EQ(hwloc_topology_set_synthetic(topology_, description), 0);
    EXPECT_EQ(hwloc_topology_load(topology_), 0);
  }
  Processor(const Processor&) = delete;
  ~Processor() { hwloc_topology_destroy(topology_); }

  void add_kind(const char* cpus, std::string name, std::string value) {
    hwloc_info_s info{name.data(), value.data()};
    EXPECT_EQ(hwloc_cpukinds_register(topology_, cpu_list(cpus).get(), -1, 1, &info, 0), 0);
  }

  // Each thread's first and last CPU, with an e on efficiency cores, or * if it is not bound.
  std::string places(uint64_t threads, int caller_cpu = 0, const char* allowed = "0-") const {
    std::string text;
    for (const auto& [cpus, efficiency] :
         cpu::place_threads(threads, topology_, cpu_list(allowed).get(), caller_cpu)) {
      text += text.empty() ? "" : " ";
      text += cpus.empty() ? "*" : std::to_string(cpus.front()) + "-" + std::to_string(cpus.back());
      text += efficiency ? "e" : "";
    }
    return text;
  }

 private:
  hwloc_topology_t topology_ = nullptr;
};

TEST(CpuCores, ThreadsTakeEachChipletInTurnFromTheCallers) {
  const Processor processor("pack:1 l3:2 core:4 pu:2");
  EXPECT_EQ(processor.places(3), "0-7 8-15 0-7");
  EXPECT_EQ(processor.places(3, 9), "8-15 0-7 8-15");
}

TEST(CpuCores, ThreadsStayWithinTheAffinityAndTakeACoreEach) {
  const Processor processor("pack:1 l3:2 core:4 pu:2");
  EXPECT_EQ(processor.places(6, 5, "5-15"), "5-7 8-15 5-7 8-15 8-15 8-15");
}

TEST(CpuCores, PerformanceCoresComeFirstWhereverTheCallerIs) {
  Processor processor("pack:1 l3:1 core:7 pu:1");
  processor.add_kind("0-2", "CoreType", "IntelCore");
  processor.add_kind("3-6", "CoreType", "IntelAtom");
  EXPECT_EQ(processor.places(2, 5), "0-2 0-2");
  EXPECT_EQ(processor.places(5), "0-2 0-2 0-2 3-6e 3-6e");
}

TEST(CpuCores, AMuchLowerClockMakesAnEfficiencyCoreAndAFavouredCoreDoesNot) {
  Processor processor("pack:1 l3:2 core:3 pu:1");
  processor.add_kind("0-2", "FrequencyMaxMHz", "3300");
  processor.add_kind("3-4", "FrequencyMaxMHz", "4700");
  processor.add_kind("5", "FrequencyMaxMHz", "5100");
  EXPECT_EQ(processor.places(4), "3-5 3-5 3-5 0-2e");
}

TEST(CpuCores, NoThreadIsBoundWhereTheSystemKnowsBetter) {
  EXPECT_EQ(Processor("pack:1 l3:1 core:8 pu:2").places(2), "* *");
  EXPECT_EQ(Processor("pack:2 l3:2 core:8 pu:2").places(2), "* *");
  EXPECT_EQ(Processor("pack:1 l3:8 core:1 pu:1").places(2), "* *");
  EXPECT_EQ(Processor("pack:1 l3:2 core:2 pu:2").places(5), "* * * * *");
  EXPECT_EQ(Processor("pack:1 l3:2 core:4 pu:1").places(2, 0, "0-3"), "* *");
}

struct Stall {
  uint64_t worker_units = 0;
  cpu_set_t worker_cpus{};
};

// The pool's one worker makes the first claim, and ends it only when all other units are done.
Stall stall_worker(const cpu::ThreadPlace& place, uint64_t units) {
  cpu::Pool pool({{}, place});
  const std::thread::id caller = std::this_thread::get_id();
  Stall stall;
  std::atomic<uint64_t> unclaimed = units;
  const auto body = [&](cpu::Range range) {
    unclaimed -= range.size();
    if (std::this_thread::get_id() == caller) return;
    stall.worker_units += range.size();
    sched_getaffinity(0, sizeof stall.worker_cpus, &stall.worker_cpus);
    cpu::Pool::await_zero(unclaimed);
  };
  pool.start(units, uint64_t{1} << 20, body);
  while (unclaimed == units) std::this_thread::yield();
  pool.finish();
  EXPECT_EQ(unclaimed, 0);
  return stall;
}

TEST(CpuThreads, OthersTakeTheWorkOfASlowThread) {
  EXPECT_EQ(stall_worker({}, 1200).worker_units, 200);
  EXPECT_EQ(stall_worker({.efficiency_core = true}, 1200).worker_units, 100);
}

TEST(CpuThreads, AWorkerIsBoundToItsPlaceAndTheCallerIsLeftAlone) {
  cpu_set_t before;
  cpu_set_t after;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  const int here = sched_getcpu();
  const Stall stall = stall_worker({.cpus = {here}}, 100);
  EXPECT_EQ(CPU_COUNT(&stall.worker_cpus), 1);
  EXPECT_TRUE(CPU_ISSET(here, &stall.worker_cpus));
  EXPECT_EQ(cpu::place_threads(2).size(), 2);
  ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

}  // namespace
}  // namespace spillway::test
