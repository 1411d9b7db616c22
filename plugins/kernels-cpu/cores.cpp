#include "cores.hpp"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <tuple>

namespace cpu {
namespace {

// Favoured cores, and chiplets with more cache, differ from the others by about a tenth.
constexpr double least_performance_clock = 0.8;

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

struct CoreGroup {
  ThreadPlace place;
  hwloc_obj_t cache;  // null for the low-power cores of a laptop
  uint64_t cores = 0;
};

// What hwloc says of a kind of core, or "".
const char* kind_info(hwloc_topology_t topology, int kind, std::string_view name) {
  unsigned count = 0;
  hwloc_info_s* infos = nullptr;
  if (kind < 0 || hwloc_cpukinds_get_info(topology, kind, nullptr, nullptr, &count, &infos, 0) != 0)
    return "";
  for (unsigned i = 0; i < count; ++i) {
    if (infos[i].name == name) return infos[i].value;
  }
  return "";
}

bool is_efficiency_core(hwloc_topology_t topology, hwloc_obj_t core) {
  const int kind = hwloc_cpukinds_get_by_cpuset(topology, core->cpuset, 0);
  if (const std::string_view type = kind_info(topology, kind, "CoreType"); !type.empty()) {
    return type == "IntelAtom";
  }
  const auto clock = [&](int of) {
    return std::strtod(kind_info(topology, of, "FrequencyMaxMHz"), nullptr);
  };
  double highest = 0;
  for (int other = 0; other < hwloc_cpukinds_get_nr(topology, 0); ++other) {
    highest = std::max(highest, clock(other));
  }
  return clock(kind) > 0 && clock(kind) < least_performance_clock * highest;
}

std::vector<CoreGroup> core_groups(hwloc_topology_t topology, hwloc_const_cpuset_t allowed) {
  std::vector<CoreGroup> groups;
  hwloc_obj_t core = nullptr;
  while ((core = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_CORE, core)) != nullptr) {
    if (hwloc_bitmap_intersects(core->cpuset, allowed) == 0) continue;
    hwloc_obj_t cache = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_L3CACHE, core);
    const bool efficiency = is_efficiency_core(topology, core);
    auto group = std::ranges::find_if(groups, [&](const CoreGroup& other) {
      return other.cache == cache && other.place.efficiency_core == efficiency;
    });
    if (group == groups.end()) group = groups.insert(group, {{{}, efficiency}, cache});
    ++group->cores;
    for (int cpu = -1; (cpu = hwloc_bitmap_next(core->cpuset, cpu)) >= 0;) {
      if (hwloc_bitmap_isset(allowed, cpu) != 0) group->place.cpus.push_back(cpu);
    }
  }
  return groups;
}

}  // namespace

std::vector<ThreadPlace> place_threads(uint64_t threads, hwloc_topology_t topology,
                                       hwloc_const_cpuset_t allowed, int caller_cpu) {
  std::vector<CoreGroup> groups = core_groups(topology, allowed);
  // The system knows better where cores are alike, and on which socket the memory lies. A virtual
  // machine may claim a cache for each core.
  if (groups.size() < 2 || hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PACKAGE) > 1 ||
      std::ranges::any_of(groups, [](const CoreGroup& group) { return group.cores == 1; })) {
    return std::vector<ThreadPlace>(threads);
  }
  // From the caller's chiplet on, so that several programs do not all start with the same ones.
  const auto callers = std::ranges::find_if(groups, [&](const CoreGroup& group) {
    return std::ranges::count(group.place.cpus, caller_cpu) > 0;
  });
  std::rotate(groups.begin(), callers, groups.end());
  std::vector<std::tuple<bool, bool, uint64_t, size_t>> cores;
  for (size_t i = 0; i < groups.size(); ++i) {
    for (uint64_t turn = 0; turn < groups[i].cores; ++turn) {
      cores.emplace_back(groups[i].place.efficiency_core, groups[i].cache == nullptr, turn, i);
    }
  }
  std::vector<ThreadPlace> places(threads);
  if (threads > cores.size()) return places;
  std::ranges::sort(cores);
  for (uint64_t i = 0; i < threads; ++i) places[i] = groups[std::get<3>(cores[i])].place;
  return places;
}

std::vector<ThreadPlace> place_threads(uint64_t threads) {
  hwloc_topology_t topology = nullptr;
  if (threads == 1 || hwloc_topology_init(&topology) != 0) return std::vector<ThreadPlace>(threads);
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(
      topology, hwloc_topology_destroy);
  const Bitmap allowed(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  // Places only save time, so a machine that cannot be read gets none.
  if (!allowed || hwloc_topology_load(topology) != 0 ||
      hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
    return std::vector<ThreadPlace>(threads);
  }
  return place_threads(threads, topology, allowed.get(), sched_getcpu());
}

}  // namespace cpu
