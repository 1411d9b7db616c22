// The RAM tier's memory: huge pages, which a device registers far faster than it allocates its
// own.
#include <sys/resource.h>

#include <array>
#include <atomic>

#include "spillway/memory.h"
#include "spillway/posix.hpp"

namespace {

class PinnedMemory {
 public:
  PinnedMemory(spw::Host host, const spw::Options& options)
      : host_(host), lock_(options.flag("lock")) {}

  // The last huge page is filled up only where that wastes little. Otherwise the tail is of small
  // pages.
  static uint64_t footprint(uint64_t bytes) {
    const uint64_t whole = spw::round_up(bytes, spw::huge_page_bytes);
    const bool fill_up = bytes >= 2 * spw::huge_page_bytes && whole - bytes <= bytes / 16;
    return fill_up ? whole : spw::round_up(std::max<uint64_t>(bytes, 1), spw::page_bytes);
  }

  void* allocate(uint64_t bytes) {
    const std::span pages = spw::Mapping::anonymous(footprint(bytes)).release();
    // A child would share the pages copy-on-write, and so move them away under a transfer.
    madvise(pages.data(), pages.size(), MADV_DONTFORK);
    if (lock_ && mlock2(pages.data(), pages.size(), MLOCK_ONFAULT) != 0) report_unlocked();
    return pages.data();
  }

 private:
  void report_unlocked() {
    if (reported_.exchange(true)) return;
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    host_.log(SPW_LOG_INFO, "Not all of the RAM tier can be locked: the limit is " +
                                std::to_string(limit.rlim_cur >> 20) +
                                " MiB. What the GPU does not pin may be swapped out. Raise the "
                                "limit with `ulimit -l`.");
  }

  spw::Host host_;
  bool lock_;
  std::atomic<bool> reported_ = false;
};

constexpr spw_memory memory_table{
    sizeof(spw_memory), [](void*, uint64_t bytes) { return PinnedMemory::footprint(bytes); },
    [](void* self, uint64_t bytes, void** address, spw_error* error) {
      return spw::guard(error,
                        [&] { *address = static_cast<PinnedMemory*>(self)->allocate(bytes); });
    },
    [](void*, void* address, uint64_t bytes) { munmap(address, PinnedMemory::footprint(bytes)); }};

constexpr std::array pinned_options{
    spw_option{"lock", SPW_OPTION_FLAG, "true", "Keep the pages out of swap"},
};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<PinnedMemory>(
      "storage-pinned", "Holds the RAM tier in locked huge pages", pinned_options,
      [](const char* id) -> const void* {
        return std::string_view(id) == SPW_MEMORY_INTERFACE ? &memory_table : nullptr;
      });
  return &plugin;
}
