#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/units.hpp"
#include "plugin/plugin.hpp"
#include "spillway/memory.h"

namespace spillway {

class KernelSet;

// Where pages of RAM come from: a plugin's spw.memory/1, or else the operating system.
class PageSource {
 public:
  PageSource() = default;
  explicit PageSource(const Plugin& plugin)
      : plugin_(plugin), table_(&plugin.table<spw_memory>(SPW_MEMORY_INTERFACE)) {}

  uint64_t footprint(uint64_t bytes) const;
  void* allocate(uint64_t bytes) const;
  void free(void* address, uint64_t bytes) const;

 private:
  std::optional<Plugin> plugin_;
  const spw_memory* table_ = nullptr;
};

// Page-aligned host memory.
class Pages {
 public:
  explicit Pages(uint64_t bytes, PageSource source = {});
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::byte* data() const { return data_; }
  // What was asked for, rounded up to the footprint.
  uint64_t size() const { return source_.footprint(asked_bytes_); }

  // Registers the pages with one more device, which outlives them. Returns why that failed, if it
  // did.
  std::optional<std::string> pin(KernelSet& device);

 private:
  PageSource source_;
  uint64_t asked_bytes_;
  std::byte* data_;
  std::vector<KernelSet*> pinned_by_;
};

// For weights, which are only slower unpinned. Warns once in a process.
void pin_or_warn(Pages& pages, KernelSet& device);

}  // namespace spillway
