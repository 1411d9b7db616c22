// Owners of descriptors and mappings.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "spillway/plugin.hpp"

namespace spw {

inline constexpr uint64_t page_bytes = 4096;
inline constexpr uint64_t huge_page_bytes = 2 << 20;

inline std::string error_text(int code = errno) { return std::generic_category().message(code); }

class Descriptor {
 public:
  explicit Descriptor(int descriptor = -1) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

class Mapping {
 public:
  Mapping() = default;
  // Empty, with errno set, when mmap fails.
  Mapping(uint64_t bytes, int protection, int flags, int descriptor = -1, uint64_t offset = 0) {
    void* address = mmap(nullptr, bytes, protection, flags, descriptor, static_cast<off_t>(offset));
    if (address != MAP_FAILED) range_ = {static_cast<std::byte*>(address), bytes};
  }
  Mapping(Mapping&& other) noexcept : range_(other.release()) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(range_, other.range_);
    return *this;
  }
  ~Mapping() {
    if (!range_.empty()) munmap(range_.data(), range_.size());
  }

  // Whole untouched pages, huge ones as far as they fit.
  static Mapping anonymous(uint64_t bytes) {
    bytes = round_up(bytes, page_bytes);
    const uint64_t slack = bytes < huge_page_bytes ? 0 : huge_page_bytes;
    Mapping mapping(bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (!mapping) {
      throw Failure(SPW_NO_MEMORY,
                    "cannot allocate " + std::to_string(bytes) + " bytes of RAM: " + error_text());
    }
    if (slack == 0) return mapping;
    const auto start = reinterpret_cast<uintptr_t>(mapping.data());
    const uint64_t head = round_up(start, huge_page_bytes) - start;
    if (head != 0) munmap(mapping.data(), head);
    munmap(mapping.data() + head + bytes, slack - head);
    mapping.range_ = mapping.range_.subspan(head, bytes);
    madvise(mapping.data(), bytes, MADV_HUGEPAGE);
    return mapping;
  }

  std::byte* data() const { return range_.data(); }
  std::span<std::byte> range() const { return range_; }
  std::span<std::byte> release() { return std::exchange(range_, {}); }
  explicit operator bool() const { return !range_.empty(); }

 private:
  std::span<std::byte> range_;
};

}  // namespace spw
