// Which cores the threads run on, where a processor's cores are not all alike.
#pragma once

#include <cstdint>
#include <vector>

struct hwloc_bitmap_s;
struct hwloc_topology;

namespace cpu {

// A thread is bound to cores of one kind that share an L3 cache, and never to a single core: the
// system can still move it out of another program's way.
struct ThreadPlace {
  std::vector<int> cpus;  // anywhere, if there are none
  bool efficiency_core = false;
};

// A core for each thread: first the performance cores, from each chiplet in turn, since each has
// its own link to the memory. The first thread is the caller, which now runs on `caller_cpu`.
std::vector<ThreadPlace> place_threads(uint64_t threads, hwloc_topology* topology,
                                       const hwloc_bitmap_s* allowed, int caller_cpu);

// On this machine, within the calling thread's affinity.
std::vector<ThreadPlace> place_threads(uint64_t threads);

}  // namespace cpu
