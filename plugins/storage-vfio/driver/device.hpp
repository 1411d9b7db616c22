// A PCI function as the driver needs it: registers, and a way for it to reach memory.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "spillway/plugin.hpp"

namespace spw::nvme {

// Memory that is contiguous as the device sees it.
struct BusRun {
  std::byte* address = nullptr;
  uint64_t bytes = 0;
  uint64_t bus_address = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual std::string name() const = 0;

  virtual uint32_t read(uint32_t offset) = 0;
  virtual void write(uint32_t offset, uint32_t value) = 0;
  // BAR0, for the doorbells, and whether it is SPW_MEMORY_IO or SPW_MEMORY_HOST.
  virtual std::span<std::byte> bar() = 0;
  virtual int32_t bar_memory() const = 0;

  // Pins whole pages and lets the device reach them, until `unmap` or the device's end.
  virtual std::vector<BusRun> map(std::span<std::byte> pages) = 0;
  virtual void unmap(const BusRun& first) noexcept = 0;
  // Until this, the device can reach no memory.
  virtual void start_dma() = 0;
  // The last resort against a controller that will not reset: it can reach no memory afterwards.
  virtual void stop_dma() noexcept = 0;
};

// What has been mapped for a device.
class BusMap {
 public:
  explicit BusMap(Device& device) : device_(device) {}

  void add(std::span<std::byte> pages) {
    for (const BusRun& run : device_.map(pages)) runs_[run.address] = {run, pages};
  }

  void remove(void* start) {
    auto entry = runs_.find(static_cast<std::byte*>(start));
    if (entry != runs_.end()) device_.unmap(entry->second.run);
    while (entry != runs_.end() && entry->second.whole.data() == start) entry = runs_.erase(entry);
  }

  bool covers(std::span<const std::byte> range) const {
    const auto after = runs_.upper_bound(range.data());
    if (after == runs_.begin()) return false;
    const std::span whole = std::prev(after)->second.whole;
    return range.data() + range.size() <= whole.data() + whole.size();
  }

  // From a covered address to the end of its run.
  BusRun from(const void* address) const {
    const BusRun& run =
        std::prev(runs_.upper_bound(static_cast<const std::byte*>(address)))->second.run;
    const uint64_t skipped = static_cast<const std::byte*>(address) - run.address;
    return {run.address + skipped, run.bytes - skipped, run.bus_address + skipped};
  }

 private:
  struct Entry {
    BusRun run;
    std::span<std::byte> whole;
  };

  Device& device_;
  std::map<const std::byte*, Entry> runs_;
};

}  // namespace spw::nvme
