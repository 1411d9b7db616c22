// Reads through the page cache: a pool of threads copies from the mapped file.
#include <sys/uio.h>

#include <array>

#include "spillway/file.hpp"
#include "spillway/reader_pool.hpp"

namespace {

// With the page that faults, the kernel maps its cached neighbours in a window of this size.
constexpr uint64_t fault_window_bytes = 64 << 10;

struct MappedShard : spw::Shard {
  MappedShard(const std::string& path, bool offer_in_place)
      : file(path), mapping(file.bytes(), PROT_READ, MAP_SHARED, file.descriptor()) {
    name = path;
    bytes = file.bytes();
    flags = SPW_SHARD_CACHED;
    if (offer_in_place) in_place = mapping.data();
  }

  // The kernel does the copy, so that a page that cannot be read is an error and not a SIGBUS.
  bool copy(const spw::Piece& piece) const {
    const iovec to{piece.destination, piece.bytes};
    const iovec from{mapping.data() + piece.offset, piece.bytes};
    const ssize_t copied = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
    if (in_place == nullptr) unmap_pages(piece);
    return copied == static_cast<ssize_t>(piece.bytes);
  }

  // They stay in the page cache, but no longer count as this process's memory.
  void unmap_pages(const spw::Piece& piece) const {
    const auto base = reinterpret_cast<uintptr_t>(mapping.data());
    const uintptr_t first = (base + piece.offset) / fault_window_bytes * fault_window_bytes;
    const uintptr_t last = spw::round_up(base + piece.offset + piece.bytes, fault_window_bytes);
    const uintptr_t start = std::max(first, base);
    madvise(mapping.data() + (start - base), std::min(last, base + bytes) - start, MADV_DONTNEED);
  }

  spw::File file;
  spw::Mapping mapping;  // empty for a file that cannot be mapped
};

void copy_piece(const spw::Piece& piece) {
  const auto& shard = static_cast<const MappedShard&>(*piece.shard);
  posix_fadvise(shard.file.descriptor(), static_cast<off_t>(piece.offset),
                static_cast<off_t>(piece.bytes), POSIX_FADV_WILLNEED);
  if (shard.mapping && shard.copy(piece)) {
    shard.file.require_unchanged();
  } else {
    // A plain read either gets the bytes or learns why not.
    shard.file.read(piece.offset, piece.bytes, piece.destination);
  }
}

class MmapStorage final : public spw::Storage {
 public:
  // A piece is one huge page, so that no two threads fault in the same page of a destination.
  MmapStorage(spw::Host host, const spw::Options& options)
      : Storage(host),
        in_place_(options.flag("unsafe_in_place")),
        pool_(thread_count(host, options), spw::huge_page_bytes, copy_piece) {}

  std::unique_ptr<spw::Shard> open(const std::string& path) override {
    return std::make_unique<MappedShard>(path, in_place_);
  }
  spw::Reader& reader() override { return pool_; }

 private:
  static uint64_t thread_count(spw::Host host, const spw::Options& options) {
    const uint64_t chosen = spw::integer_between(options, "threads", 0, 256);
    // Even on few cores, a cold file needs several reads at the drive.
    return chosen != 0 ? chosen : std::clamp(host->cores, 4U, 32U);
  }

  bool in_place_;
  spw::ReaderPool pool_;
};

constexpr std::array mmap_options{
    spw_option{"threads", SPW_OPTION_INTEGER, "0",
               "Threads that copy; 0 is one for each core, from 4 to 32"},
    spw_option{"unsafe_in_place", SPW_OPTION_FLAG, "false",
               "Save a copy by offering the mapping itself. A file that changes or fails then "
               "ends the process or gives wrong answers"},
};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin =
      spw::make_plugin<MmapStorage>("storage-mmap", "Reads a mapped file through the page cache",
                                    mmap_options, spw::Storage::find_interface<MmapStorage>);
  return &plugin;
}
