// Helpers for writing a storage plugin in C++: derive from `Storage`, and give it a `Reader`.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spillway/plugin.hpp"
#include "spillway/sized.hpp"
#include "spillway/storage.h"

namespace spw {

// The value of an integer or size option, which is refused outside `least` to `most`.
inline uint64_t integer_between(const Options& options, const std::string& name, uint64_t least,
                                uint64_t most) {
  const uint64_t value = options.integer(name);
  if (value >= least && value <= most) return value;
  throw Failure(SPW_BAD_INPUT, "the option " + name + " is " + std::to_string(value) +
                                   "; choose from " + std::to_string(least) + " to " +
                                   std::to_string(most));
}

// An open file of a model. A plugin derives from it to add what it reads with.
struct Shard {
  virtual ~Shard() = default;
  std::string name;
  uint64_t bytes = 0;
  uint32_t alignment = 1;
  uint32_t flags = 0;
  const void* in_place = nullptr;
};

// Carries out reads that have been checked against their shard. See storage.h for each call.
class Reader {
 public:
  virtual ~Reader() = default;
  virtual void submit(const spw_read& read, const Shard& shard) = 0;
  virtual size_t poll(uint64_t timeout_ns, std::span<uint64_t> tags) = 0;
  virtual void drain() noexcept = 0;
};

class Storage {
 public:
  explicit Storage(Host host) : host_(host) {}
  virtual ~Storage() = default;
  virtual std::unique_ptr<Shard> open(const std::string& path) = 0;
  virtual void register_buffer(std::span<std::byte> /*buffer*/, int32_t /*memory*/) {}
  virtual void unregister_buffer(void* /*address*/) noexcept {}
  // Asked only of shards with SPW_SHARD_NEEDS_REGISTRATION.
  virtual bool is_registered(std::span<const std::byte> /*range*/) const { return false; }
  virtual Reader& reader() = 0;

  // The `find_interface` of a plugin whose instances are of the class `Instance`.
  template <class Instance>
  static const void* find_interface(const char* id) {
    static constexpr auto of = [](void* self) -> Storage& { return *static_cast<Instance*>(self); };
    static constexpr spw_storage table{
        sizeof(spw_storage),
        [](void* self, const char* path, spw_shard* shard, spw_error* error) {
          return guard(error, [&] { of(self).add_shard(path, shard); });
        },
        [](void* self, void* address, uint64_t bytes, int32_t memory, spw_error* error) {
          return guard(error, [&] {
            of(self).register_buffer({static_cast<std::byte*>(address), bytes}, memory);
          });
        },
        [](void* self, void* address) { of(self).unregister_buffer(address); },
        [](void* self, const spw_read* const* reads, size_t count, spw_error* error) {
          return guard(error, [&] { of(self).submit_all({reads, count}); });
        },
        [](void* self, uint64_t timeout_ns, uint64_t* tags, size_t capacity, size_t* count,
           spw_error* error) {
          *count = 0;
          return guard(error, [&] { *count = of(self).poll(timeout_ns, {tags, capacity}); });
        },
        [](void* self) { of(self).drain(); }};
    return std::string_view(id) == SPW_STORAGE_INTERFACE ? &table : nullptr;
  }

 protected:
  Host host() const { return host_; }

 private:
  static constexpr uint64_t patience_ns = 15'000'000'000;

  void add_shard(const std::string& path, spw_shard* out) {
    const Shard& shard = *shards_.emplace_back(open(path));
    const spw_shard ours{sizeof ours, static_cast<uint32_t>(shards_.size() - 1),
                         shard.bytes, shard.alignment,
                         shard.flags, shard.in_place};
    copy_sized(out, &ours);
  }

  // A batch with one bad read queues nothing.
  void submit_all(std::span<const spw_read* const> reads) {
    for (const spw_read* read : reads) check(read_sized(read));
    for (const spw_read* read : reads) {
      latest_shard_ = shards_[read->shard].get();
      reader().submit(read_sized(read), *latest_shard_);
      ++outstanding_;
    }
  }

  // A read that the kernel holds owns its buffer and cannot be given up, but the user can be told.
  size_t poll(uint64_t timeout_ns, std::span<uint64_t> tags) {
    const size_t count = reader().poll(timeout_ns, tags);
    outstanding_ -= count;
    if (count != 0 || outstanding_ == 0) {
      silent_ns_ = 0;
    } else if (silent_ns_ < patience_ns) {
      silent_ns_ += std::min(timeout_ns, patience_ns);
      if (silent_ns_ < patience_ns) return 0;
      host_.log(SPW_LOG_WARNING, "No read of " + latest_shard_->name +
                                     " has finished for 15 s. Still waiting for its drive.");
    }
    return count;
  }

  void drain() noexcept {
    reader().drain();
    outstanding_ = silent_ns_ = 0;
  }

  void check(const spw_read& read) const {
    if (read.shard >= shards_.size()) {
      throw Failure(SPW_FAILED, "shard " + std::to_string(read.shard) + " is not open");
    }
    const Shard& shard = *shards_[read.shard];
    const auto require = [&](bool holds, const char* otherwise) {
      if (holds) return;
      throw Failure(SPW_FAILED, "a read of " + std::to_string(read.bytes) + " bytes at " +
                                    std::to_string(read.offset) + " of " + shard.name + otherwise);
    };
    const uint64_t end = round_up(shard.bytes, shard.alignment);
    const auto address = reinterpret_cast<uintptr_t>(read.destination);
    require(read.offset <= end && read.bytes <= end - read.offset, " passes its end");
    require((read.offset | read.bytes | address) % shard.alignment == 0, " is not aligned");
    require(read.memory == SPW_MEMORY_HOST || (shard.flags & SPW_SHARD_READS_TO_DEVICE) != 0,
            " cannot go to device memory with this plugin");
    require((shard.flags & SPW_SHARD_NEEDS_REGISTRATION) == 0 || read.bytes == 0 ||
                is_registered({static_cast<const std::byte*>(read.destination), read.bytes}),
            " goes to memory that is not registered");
  }

  Host host_;
  std::vector<std::unique_ptr<Shard>> shards_;
  const Shard* latest_shard_ = nullptr;
  uint64_t outstanding_ = 0;
  uint64_t silent_ns_ = 0;
};

}  // namespace spw
